#pragma once

#include <nanobind/ndarray.h>

#include "base/buffer.h"
#include "bindings.h"
#include "image/sources/parquet.h"

// What the files of the image bindings share.
namespace headrace::python {

template <typename T>
using Vector = nb::ndarray<nb::numpy, T, nb::ndim<1>>;

/// A NumPy array over `data` that keeps `owner` alive.
template <typename T>
Vector<T> to_numpy(T* data, size_t size, std::shared_ptr<const void> owner) {
  using Owner = std::shared_ptr<const void>;
  const nb::capsule capsule(new Owner(std::move(owner)),
                            [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return {data, {size}, capsule};
}

inline Vector<uint8_t> to_numpy(const std::shared_ptr<Buffer>& buffer, size_t size) {
  return to_numpy(reinterpret_cast<uint8_t*>(buffer->data()), size, buffer);
}

struct DatasetHandle {
  std::shared_ptr<const image::Dataset> dataset;
};

/// From any object of Arrow's PyCapsule protocol.
image::ArrowData import_arrow(nb::handle object);
std::shared_ptr<image::ParquetReader> make_pyarrow_reader();

void bind_image_arrow(nb::module_& module);
void bind_image_dataset(nb::module_& module);
void bind_image_steps(nb::module_& module);

}  // namespace headrace::python
