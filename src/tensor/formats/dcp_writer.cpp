#include "tensor/formats/dcp_writer.h"

#include "tensor/formats/pickle_writer.h"
#include "tensor/formats/torch_types.h"

namespace headrace {
namespace {

class MetadataEncoder {
 public:
  explicit MetadataEncoder(const DcpMetadata& metadata) : metadata_(metadata) {}

  std::string run() {
    object("Metadata", [&] {
      key("state_dict_metadata").dict([&] { for_each_entry(&MetadataEncoder::write_entry); });
      key("planner_data").dict([&] { for_each_entry(&MetadataEncoder::write_path); });
      key("storage_data").dict([&] { for_each_entry(&MetadataEncoder::write_storage); });
      key("storage_meta").none();
      key("version").string("1.0.0");
    });
    return out_.finish(limits::kDcpMetadataBytes);
  }

 private:
  PickleWriter& key(std::string_view name) {
    out_.repeated_string(name);
    return out_;
  }

  static std::string qualified(std::string_view name) {
    return std::string(kDcpModule).append(name);
  }

  void object(std::string_view name, const PickleWriter::Body& attributes) {
    out_.instance(qualified(name), [&] { out_.dict(attributes); });
  }

  void write_size(std::string_view name, DType dtype, const Shape& counts) {
    key(name).call("torch.Size", [&] { out_.integers(to_torch_counts(dtype, counts)); });
  }

  void for_each_entry(void (MetadataEncoder::*write)(const std::string&, const Path&)) {
    for (const auto& [name, path] : metadata_.paths) (this->*write)(name, path);
  }

  void write_properties(DType dtype) {
    key("properties").instance(qualified("TensorProperties"), [&] {
      out_.tuple([&] {
        out_.global(torch_name_of(dtype));
        out_.call("torch.serialization._get_layout", [&] { key("torch.strided"); });
        out_.boolean(false);  // requires_grad
        out_.call(qualified("_MEM_FORMAT_ENCODING"), [&] { out_.integer(0); });
        out_.boolean(false);  // pin_memory
      });
    });
  }

  void write_entry(const std::string& name, const Path& /*path*/) {
    key(name);
    if (metadata_.values.contains(name)) {
      object("BytesStorageMetadata", [] {});
      return;
    }
    const TensorInfo& tensor = metadata_.tensors.at(name);
    object("TensorStorageMetadata", [&] {
      write_properties(tensor.dtype);
      write_size("size", tensor.dtype, tensor.shape);
      key("chunks").list([&] {
        for (const StoredChunk& chunk : tensor.chunks) {
          object("ChunkStorageMetadata", [&] {
            write_size("offsets", tensor.dtype, chunk.box.origin);
            write_size("sizes", tensor.dtype, chunk.box.shape);
          });
        }
      });
    });
  }

  void write_path(const std::string& name, const Path& path) {
    key(name).tuple([&] {
      for (const auto& step : path) {
        if (const auto* text = std::get_if<std::string>(&step)) {
          key(*text);
        } else {
          out_.integer(std::get<int64_t>(step));
        }
      }
    });
  }

  void write_storage(const std::string& name, const Path& /*path*/) {
    const auto write_place = [&](const auto& item) {
      out_.instance(kDcpStorageInfo, [&] {
        out_.dict([&] {
          key("relative_path").repeated_string(metadata_.files.at(item.object));
          key("offset").integer(item.offset);
          key("length").integer(item.archive_size);
        });
      });
    };
    if (const auto value = metadata_.values.find(name); value != metadata_.values.end()) {
      object("MetadataIndex", [&] { key("fqn").repeated_string(name); });
      write_place(value->second);
      return;
    }
    const TensorInfo& tensor = metadata_.tensors.at(name);
    for (size_t i = 0; i < tensor.chunks.size(); ++i) {
      object("MetadataIndex", [&] {
        key("fqn").repeated_string(name);
        key("index").integer(i);
        write_size("offset", tensor.dtype, tensor.chunks[i].box.origin);
      });
      write_place(tensor.chunks[i]);
    }
  }

  const DcpMetadata& metadata_;
  PickleWriter out_;
};

}  // namespace

std::string encode_dcp_metadata(const DcpMetadata& metadata) {
  return MetadataEncoder(metadata).run();
}

}  // namespace headrace
