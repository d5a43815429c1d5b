// Registers the schedules' attributes.
#include "backends/cpu/schedule/Schedules.h"

namespace tencast::cpu {

CpuDialect::CpuDialect(mlir::MLIRContext *context)
    : ScheduleDialect(getDialectNamespace(), context, mlir::TypeID::get<CpuDialect>()) {}

} // namespace tencast::cpu
