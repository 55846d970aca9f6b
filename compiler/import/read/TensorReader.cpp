#include "compiler/import/read/TensorReader.h"

#include "dialects/graph/Types.h"

#include <llvm/Support/Process.h>
#include <onnx/onnx_pb.h>

#include <sys/mman.h>

using namespace mlir;
namespace fs = std::filesystem;

namespace gradc::importer {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX data is used as it is stored");

constexpr int64_t maxDensifiedBytes = int64_t{1} << 30;

template <typename Extents>
StoredTensor describe(int32_t type, const Extents &extents) {
  StoredTensor tensor{static_cast<DataType>(type), {extents.begin(), extents.end()}};
  if (std::ssize(tensor.shape) > graph::maxRank)
    throw Error("it has more than " + std::to_string(graph::maxRank) + " axes");
  int64_t elements = 1;
  for (int64_t extent : tensor.shape)
    if (extent < 0 || llvm::MulOverflow(elements, std::max<int64_t>(extent, 1), elements) ||
        elements > graph::maxTensorElements)
      throw Error("its shape " + graph::toString(graph::Shape(extents.begin(), extents.end())) +
                  " is negative or passes the limit of 2^40 elements");
  return tensor;
}

/// The typed fields are at least as wide as the elements, which are their low bytes.
template <typename Number>
SharedBytes narrow(const google::protobuf::RepeatedField<Number> &field, size_t width,
                   const std::shared_ptr<const void> &owner) {
  const auto *source = reinterpret_cast<const std::byte *>(field.data());
  size_t count = field.size();
  if (width == sizeof(Number))
    return {{source, count * width}, owner};
  std::vector<std::byte> bytes(count * width);
  for (size_t i = 0; i < count; ++i)
    std::memcpy(&bytes[i * width], source + i * sizeof(Number), width);
  return ownBytes(std::move(bytes));
}

SharedBytes inlineBytes(const onnx::TensorProto &proto, DataType type,
                        const std::shared_ptr<const void> &owner) {
  if (proto.has_raw_data())
    return {{reinterpret_cast<const std::byte *>(proto.raw_data().data()), proto.raw_data().size()},
            owner};
  size_t width = byteWidth(type);
  switch (type) {
  case DataType::Float32:
    return narrow(proto.float_data(), width, owner);
  case DataType::Float64:
    return narrow(proto.double_data(), width, owner);
  case DataType::Int64:
    return narrow(proto.int64_data(), width, owner);
  case DataType::Uint32:
  case DataType::Uint64:
    return narrow(proto.uint64_data(), width, owner);
  default:
    return narrow(proto.int32_data(), width, owner);
  }
}

SharedBytes canonicalBools(SharedBytes bytes) {
  if (llvm::all_of(bytes.data, [](std::byte value) { return value <= std::byte{1}; }))
    return bytes;
  std::vector<std::byte> bools;
  for (std::byte value : bytes.data)
    bools.push_back(std::byte{value != std::byte{0}});
  return ownBytes(std::move(bools));
}

bool isWithin(const fs::path &file, const fs::path &folder) {
  fs::path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

} // namespace

SharedBytes bytesOf(std::shared_ptr<const llvm::MemoryBuffer> buffer) {
  ArrayRef data(reinterpret_cast<const std::byte *>(buffer->getBufferStart()),
                buffer->getBufferSize());
  bool isMapped = buffer->getBufferKind() == llvm::MemoryBuffer::MemoryBuffer_MMap;
  return {data, std::move(buffer), isMapped};
}

void releasePages(const SharedBytes &bytes) {
  if (!bytes.isMapped)
    return;
  size_t intoPage =
      reinterpret_cast<uintptr_t>(bytes.data.data()) % llvm::sys::Process::getPageSizeEstimate();
  madvise(const_cast<std::byte *>(bytes.data.data()) - intoPage, bytes.data.size() + intoPage,
          MADV_DONTNEED);
}

SharedBytes mapFile(const fs::path &path) {
  std::error_code problem;
  if (!fs::is_regular_file(path, problem))
    throw Error(problem ? "cannot open it: " + problem.message() : "it is not a regular file");
  auto buffer = llvm::MemoryBuffer::getFile(path.string(), /*IsText=*/false,
                                            /*RequiresNullTerminator=*/false);
  if (!buffer)
    throw Error("cannot open it: " + buffer.getError().message());
  if ((*buffer)->getBuffer().starts_with("version https://git-lfs"))
    throw Error("it is a Git LFS pointer, not the data; fetch that with `git lfs pull`");
  return bytesOf(std::move(*buffer));
}

TensorReader::TensorReader(std::shared_ptr<const void> parsed, const std::optional<fs::path> &model)
    : parsed(std::move(parsed)) {
  if (model) {
    folder = fs::canonical(fs::absolute(*model).parent_path());
    realFolder = fs::canonical(*model).parent_path();
  }
}

const SharedBytes &TensorReader::externalFile(const std::string &location) {
  if (auto found = files.find(location); found != files.end())
    return found->second;
  fs::path path = (*folder / location).lexically_normal();
  std::error_code problem;
  fs::path resolved = fs::weakly_canonical(path, problem);
  if (location.find('\0') != std::string::npos || fs::path(location).is_absolute() ||
      !isWithin(path, *folder))
    throw Error("it is outside the model's folder");
  if (!problem && !isWithin(resolved, *folder) && !isWithin(resolved, realFolder))
    throw Error("it is a link to a file outside the model's folder; copy it next to the model");
  // Many spellings of one path must not map its file many times.
  SharedBytes &mapped = files[resolved.string()];
  if (!mapped.owner)
    mapped = mapFile(problem ? path : resolved);
  externalPaths.push_back(path);
  return files[location] = mapped;
}

SharedBytes TensorReader::externalBytes(const onnx::TensorProto &proto, uint64_t size) {
  if (!folder)
    throw Error("it has external data, which a model in memory cannot use");
  std::string location;
  uint64_t offset = 0;
  uint64_t length = size;
  for (const auto &entry : proto.external_data()) {
    if (entry.key() == "location")
      location = entry.value();
    else if ((entry.key() == "offset" || entry.key() == "length") &&
             StringRef(entry.value()).getAsInteger(10, entry.key() == "offset" ? offset : length))
      throw Error("its external " + entry.key() + " " + quote(entry.value()) + " is no size");
  }
  if (length != size && length != 0)
    throw Error(llvm::formatv("its external length is {0} where {1} is needed", length, size));
  try {
    const SharedBytes &file = externalFile(location);
    if (offset > file.data.size() || size > file.data.size() - offset)
      throw Error(llvm::formatv("it is too short: it has {0} bytes, and the tensor needs {1} from "
                                "offset {2}",
                                file.data.size(), size, offset));
    return {file.data.slice(offset, size), file.owner, file.isMapped};
  } catch (const Error &error) {
    throw Error("external data file " + quote(location) + ": " + error.what());
  }
}

StoredTensor TensorReader::read(const onnx::TensorProto &proto) try {
  StoredTensor tensor = describe(proto.data_type(), proto.dims());
  StoredTensor held = tensor.asHeld();
  auto left = leftInFile.find(&proto);
  if (left != leftInFile.end())
    tensor.bytes = left->second;
  if (byteWidth(held.type) == 0)
    return tensor;
  uint64_t size = held.elements() * byteWidth(held.type);
  if (proto.data_location() == onnx::TensorProto::EXTERNAL)
    tensor.bytes = externalBytes(proto, size);
  else if (left == leftInFile.end())
    tensor.bytes = inlineBytes(proto, held.type, parsed);
  if (tensor.bytes.data.size() != size)
    throw Error(llvm::formatv("it has {0} bytes of data, but its shape and type need {1}",
                              tensor.bytes.data.size(), size));
  if (tensor.type == DataType::Bool)
    tensor.bytes = canonicalBools(tensor.bytes);
  return tensor;
} catch (const Error &error) {
  throw Error("tensor " + quote(proto.name()) + ": " + error.what());
}

StoredTensor TensorReader::read(const onnx::SparseTensorProto &proto) {
  StoredTensor values = read(proto.values());
  StoredTensor indices = read(proto.indices());
  try {
    StoredTensor tensor = describe(proto.values().data_type(), proto.dims());
    int64_t width = byteWidth(tensor.type);
    densifiedBytes += tensor.elements() * width;
    if (densifiedBytes > maxDensifiedBytes)
      throw Error("sparse tensors pass the limit of 1 GiB when made dense; store them dense");
    // An index is either a position among all elements or has one number for each axis.
    SmallVector<int64_t, 4> extents = tensor.shape;
    if (indices.shape.size() == 1)
      extents = {tensor.elements()};
    if (width == 0 || indices.type != DataType::Int64 ||
        indices.elements() != values.elements() * std::ssize(extents))
      throw Error("it needs a supported type, and an int64 index for each value");

    std::vector<std::byte> dense(tensor.elements() * width);
    const std::byte *next = indices.bytes.data.data();
    for (int64_t i = 0; i < values.elements(); ++i) {
      int64_t position = 0;
      for (int64_t extent : extents) {
        int64_t index = 0;
        std::memcpy(&index, std::exchange(next, next + sizeof index), sizeof index);
        if (index < 0 || index >= extent)
          throw Error("its index " + std::to_string(index) + " is out of range");
        position = position * extent + index;
      }
      std::memcpy(&dense[position * width], &values.bytes.data[i * width], width);
    }
    tensor.bytes = ownBytes(std::move(dense));
    return tensor;
  } catch (const Error &error) {
    throw Error("sparse tensor " + quote(proto.values().name()) + ": " + error.what());
  }
}

} // namespace gradc::importer
