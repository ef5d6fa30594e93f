// Loads one tensor of a checkpoint in any format: load_tensor URL NAME

#include <headrace/base/buffer.h>
#include <headrace/tensor/load.h>

#include <iostream>
#include <vector>

int main(int argc, char** argv) try {
  namespace hr = headrace;
  if (argc != 3) throw std::invalid_argument("usage: load_tensor URL NAME");
  const hr::Checkpoint checkpoint = hr::open_checkpoint(hr::open_location(argv[1]), {});
  const hr::TensorInfo& tensor = checkpoint.index.tensors.at(argv[2]);

  const hr::Buffer memory(hr::byte_count(tensor.dtype, tensor.shape));
  const std::vector<hr::TensorTarget> targets{
      {argv[2], hr::Box::whole(tensor.shape), memory.data()}};
  const hr::LoadStats stats = hr::load_tensors(checkpoint, targets, {}, std::nullopt, {});
  std::cout << hr::format_shape(tensor.shape) << ": " << stats.bytes_read << " bytes\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
