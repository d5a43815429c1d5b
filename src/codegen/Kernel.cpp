// Reads the layout of a kernel's buffers.
#include "codegen/Kernel.h"

namespace tencast::codegen {

Kernel::Kernel(program::KernelOp op) : op(op), body(*op.getBody()) {
  unsigned index = 0;
  for (Value tensor : getTensors()) {
    program::BufferType type = op.getBuffer(index++);
    buffers[tensor] = {nullptr, type.getTensor().getElementType(), Exprs(type.getStrides()),
                       program::isDense(type) ? type.getTensor().getElementCount() : 0};
  }
}

} // namespace tencast::codegen
