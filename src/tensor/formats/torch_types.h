#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensor/box.h"
#include "tensor/formats/pickle.h"

// How torch's tensors and dtypes appear in a pickle.
namespace headrace {

inline constexpr std::string_view kRebuildTyped = "torch._utils._rebuild_tensor_v2";
inline constexpr std::string_view kRebuildUntyped = "torch._utils._rebuild_tensor_v3";
inline constexpr std::string_view kUntypedStorage = "torch.storage.UntypedStorage";

/// A dtype's name in a pickle, such as "torch.bfloat16". Throws kUsage if torch lacks it.
std::string torch_name_of(DType dtype);
std::optional<DType> dtype_from_torch_name(std::string_view name);
/// Such as "torch.FloatStorage", or `kUntypedStorage` for the newer dtypes.
std::string_view storage_class_of(DType dtype);
/// The inverse. Unset for the storages of quantized tensors too.
std::optional<DType> dtype_of_storage(std::string_view storage_class);
/// Throws kInvalidData for a class that torch does not have.
uint64_t storage_byte_count(std::string_view storage_class, int64_t elements);

/// torch counts 4-bit floats in pairs along the last dimension; the index counts them singly.
/// These convert a shape or an origin, and leave those of other dtypes as they are.
Shape from_torch_counts(DType dtype, Shape counts);
Shape to_torch_counts(DType dtype, Shape counts);

/// Throws kInvalidData past `limits::kDimensions`.
void check_dimensions(size_t count);

/// A tuple of numbers that are not negative, or a torch.Size.
Shape shape_of(Pickle::Node node);

/// A dense tensor: a view of a storage, which is a record of its archive.
struct TensorView {
  DType dtype = DType::kU8;
  Shape shape;
  Shape strides;
  std::string_view storage_key;
  uint64_t storage_bytes = 0;
  uint64_t offset = 0;  ///< In bytes. Every element has been checked to lie inside the storage.
};

/// Moves `view.offset` on by `first_element`, and checks that the view lies inside its storage.
void place_view(TensorView& view, int64_t first_element);

/// The tensor that a Parameter wraps; any other node as it is.
Pickle::Node without_parameter(Pickle::Node node);

/// Unset for anything but a dense tensor or parameter of a dtype that the index has.
std::optional<TensorView> tensor_view_of(Pickle::Node node);

/// The class of an object that cannot be rebuilt, for a message.
std::string class_name_of(Pickle::Node node);

/// Whether that name is a tensor's or a module's. Without one, a model would load and be wrong.
bool names_weights(std::string_view class_name);

}  // namespace headrace
