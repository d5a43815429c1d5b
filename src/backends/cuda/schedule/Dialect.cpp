// Lists the schedules.
#include "backends/cuda/schedule/Dialect.h"

#include "backends/ScheduleAttr.h"
#include "backends/cuda/schedule/AttentionSchedule.h"
#include "backends/cuda/schedule/LoopSchedule.h"
#include "backends/cuda/schedule/Ordered.h"
#include "backends/cuda/schedule/ProductSchedule.h"

namespace tencast::cuda {
namespace {

using Schedules = ScheduleDialect<                                                  //
    ScanSchedule, ScatterSchedule, SortSchedule, LookupSchedule, AttentionSchedule, //
    ProductSchedule, LoopSchedule, TransposeSchedule, DirectSchedule, ForestSchedule>;

class CudaDialect : public Schedules {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CudaDialect)
  explicit CudaDialect(mlir::MLIRContext *context)
      : Schedules(getDialectNamespace(), context, mlir::TypeID::get<CudaDialect>()) {}
  static constexpr llvm::StringLiteral getDialectNamespace() { return "cuda"; }
};

} // namespace

void registerDialect(mlir::DialectRegistry &registry) { registry.insert<CudaDialect>(); }

} // namespace tencast::cuda
