#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "image.h"
#include "url_text.h"

namespace headrace::python {
namespace {

using namespace image;

template <typename T>
T& unwrap(nb::handle capsule, const char* name) {
  void* pointer = PyCapsule_GetPointer(capsule.ptr(), name);
  if (pointer == nullptr) throw nb::python_error();
  return *static_cast<T*>(pointer);
}

/// A shard as one call into pyarrow sees it.
struct ShardFile {
  Vector<uint8_t> read(uint64_t offset, size_t length) {
    std::shared_ptr<Buffer> buffer;
    try {
      const GilRelease release;
      buffer = pool.take_at_least(length);
      shard.read(offset, buffer->bytes().first(length), io);
    } catch (...) {
      failure = std::current_exception();
      throw;
    }
    return to_numpy(buffer, length);
  }

  Shard shard;
  BufferPool pool;
  IoContext io;
  std::exception_ptr failure;  ///< The store's own error, which pyarrow would reword.
};

/// Calls headrace._images.parquet, which is imported only when a Parquet file is met.
class PyarrowReader final : public ParquetReader {
 public:
  ~PyarrowReader() override {
    if (!nb::is_alive()) {
      footers_.release();
      return;
    }
    const GilAcquire gil;
    footers_.reset();
  }

  ParquetFooter footer(const Shard& file, const IoContext& io) override {
    const GilAcquire gil;
    using Numbers = std::vector<uint64_t>;
    using Names = std::vector<std::string>;
    using Parts = std::tuple<Names, Numbers, Numbers, Names, std::map<std::string, Names>>;
    auto [columns, rows, bytes, paths, classes] =
        nb::cast<Parts>(call("footer", {file, BufferPool(0), io}));
    return {std::move(columns), std::move(rows), std::move(bytes), std::move(paths),
            std::move(classes)};
  }

  ArrowData read(const Shard& file, uint64_t group, const std::vector<std::string>& columns,
                 const BufferPool& pool, const IoContext& io) override {
    const GilAcquire gil;
    return import_arrow(call("read", {file, pool, io}, group, columns));
  }

 private:
  template <typename... Args>
  nb::object call(const char* function, ShardFile opened, const Args&... args) {
    const nb::object module = nb::module_::import_("headrace._images.parquet");
    const nb::object file = nb::cast(std::move(opened));
    try {
      return module.attr(function)(file, footers_, args...);
    } catch (const nb::python_error& error) {
      const auto& used = nb::cast<const ShardFile&>(file);
      if (used.failure) std::rethrow_exception(used.failure);
      fail(ErrorKind::kInvalidData, "{}: not a valid Parquet file: {}", used.shard.location.url(),
           nb::str(error.value()).c_str());
    }
  }

  nb::object footers_ = nb::dict();
};

}  // namespace

ArrowData import_arrow(nb::handle object) {
  if (nb::hasattr(object, "__arrow_c_stream__")) {
    const nb::object stream = object.attr("__arrow_c_stream__")();
    return ArrowData(unwrap<ArrowArrayStream>(stream, "arrow_array_stream"));
  }
  const nb::object pair = object.attr("__arrow_c_array__")();
  return {unwrap<ArrowSchema>(pair[0], "arrow_schema"), unwrap<ArrowArray>(pair[1], "arrow_array")};
}

std::shared_ptr<ParquetReader> make_pyarrow_reader() { return std::make_shared<PyarrowReader>(); }

void bind_image_arrow(nb::module_& module) {
  nb::class_<ShardFile>(module, "ShardFile")
      .def_prop_ro("url", [](const ShardFile& file) { return UrlText{file.shard.url}; })
      .def_prop_ro("size", [](const ShardFile& file) { return file.shard.size; })
      .def("read", &ShardFile::read, nb::arg("offset"), nb::arg("length"));
}

}  // namespace headrace::python
