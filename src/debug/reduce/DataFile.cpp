// Appends tensors.
#include "debug/reduce/DataFile.h"

#include "llvm/Support/FileSystem.h"

namespace tencast::debug {

/// ONNX asks for offsets at which a tensor can be mapped.
static constexpr int64_t alignment = 4096;

Expected<int64_t> DataFile::add(const HostTensor &tensor) {
  std::pair<const char *, int64_t> key(tensor.data.get(), tensor.getByteSize());
  if (auto found = offsets.find(key); found != offsets.end())
    return found->second.first;

  std::error_code code;
  llvm::raw_fd_ostream stream(path, code, llvm::sys::fs::OF_Append);
  auto offset = int64_t(llvm::alignTo(size, alignment));
  if (!code) {
    stream.write_zeros(offset - size).write(key.first, key.second);
    stream.close();
    code = stream.error();
    stream.clear_error();
  }
  if (code)
    return makeError("cannot write '{0}': {1}", path, code.message());
  size = offset + key.second;
  offsets[key] = {offset, tensor};
  return offset;
}

} // namespace tencast::debug
