// The table of attributes. It leaves out axes and lists of a known length, whose readers check
// them.
#include "import/stablehlo/Attributes.h"

#include "import/stablehlo/Node.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::stablehlo {
namespace {

enum class Holds : uint8_t { Integer, Flag, List, Letter, Word, Fields };
using enum Holds;

struct Rule {
  StringRef kinds; ///< This and the other lists have a space between their items.
  StringRef names; ///< One that ends with `?` may be missing.
  Holds holds;
  StringRef choices = ""; ///< The letters, the words, or the fields' names.
};

constexpr auto rules = std::to_array<Rule>({
    {"broadcast", "broadcast_sizes", List},
    {"cholesky", "lower?", Flag},
    {"compare", "comparison_direction", Word, "EQ NE LT LE GT GE"},
    {"compare", "compare_type?", Word, "NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED"},
    {"convolution dynamic_conv", "batch_group_count feature_group_count", Integer},
    {"dot_general", "dot_dimension_numbers", Fields,
     "lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions "
     "rhs_contracting_dimensions"},
    {"dynamic_slice gather", "slice_sizes", List},
    {"fft", "fft_length", List},
    {"fft", "fft_type", Word, "FFT IFFT RFFT IRFFT"},
    {"gather dynamic_gather", "dimension_numbers", Fields,
     "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims "
     "start_index_map index_vector_dim"},
    {"reduce reverse", "dimensions", List},
    {"reduce_precision", "exponent_bits mantissa_bits", Integer},
    {"rng", "rng_distribution", Word, "UNIFORM NORMAL"},
    {"rng_bit_generator @stablehlo.dynamic_rng_bit_generator", "rng_algorithm", Word,
     "DEFAULT THREE_FRY PHILOX"},
    {"scatter", "scatter_dimension_numbers", Fields,
     "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims "
     "scatter_dims_to_operand_dims index_vector_dim"},
    {"sort", "dimension?", Integer},
    {"triangular_solve", "left_side lower unit_diagonal", Flag},
    {"triangular_solve", "transpose_a", Word, "NO_TRANSPOSE TRANSPOSE ADJOINT"},
    {"chlo.top_k @mhlo.topk", "k", Integer},
    {"@mhlo.topk", "largest?", Flag},
    {"@lapack_gees_ffi", "mode", Letter, "N V"},
    {"@lapack_gees_ffi", "sort", Letter, "N"},
    {"@lapack_geev_ffi", "compute_left compute_right", Letter, "N V"},
    {"@lapack_gehrd_ffi", "low high", Integer},
    {"@lapack_hetrd_ffi @lapack_sytrd_ffi", "uplo", Letter, "L U"},
    {"@lapack_ormqr_ffi @lapack_unmqr_ffi", "left transpose", Flag},
    {"@lapack_potrf_ffi @lapack_trsm_ffi", "uplo", Letter, "L U"},
    {"@lapack_heevd_ffi @lapack_syevd_ffi", "uplo", Letter, "L U"},
    {"@lapack_heevd_ffi @lapack_syevd_ffi", "mode", Letter, "V"},
    {"@lapack_gesdd_ffi @lapack_gesvd_ffi", "mode", Letter, "A S N"},
    {"@lapack_trsm_ffi", "side", Letter, "L R"},
    {"@lapack_trsm_ffi", "diag", Letter, "N U"},
    {"@lapack_trsm_ffi", "trans_x", Letter, "N T C"},
});

bool lists(StringRef list, StringRef item) {
  return llvm::is_contained(llvm::split(list, ' '), item);
}

/// As in `gather<offset_dims = [0, 1], index_vector_dim = 1>`. Only a name that ends with `dim`
/// has one number, and none is negative.
bool hasFields(StringRef text, StringRef choices) {
  text = text.split('<').second.trim();
  if (!text.consume_back(">"))
    return false;
  SmallVector<StringRef> seen;
  while (!(text = text.ltrim(", \t\r\n")).empty()) {
    auto [name, rest] = text.split('=');
    name = name.trim();
    rest = rest.ltrim();
    bool isList = rest.consume_front("[");
    auto [value, next] = rest.split(isList ? ']' : ',');
    if (!lists(choices, name) || llvm::is_contained(seen, name) ||
        isList == name.ends_with("dim") ||
        value.find_first_not_of("0123456789, \t\r\n") != StringRef::npos)
      return false;
    seen.push_back(name);
    text = next;
  }
  return true;
}

bool obeys(Operation *op, StringRef name, const Rule &rule) {
  mlir::Attribute attribute = findAttribute(op, name);
  switch (rule.holds) {
  case Integer:
  case Flag:
    return isa_and_present<mlir::IntegerAttr>(attribute);
  case List:
    if (auto dense = dyn_cast_or_null<mlir::DenseIntElementsAttr>(attribute))
      return std::ssize(readInts(op, name)) == dense.size();
    return isa_and_present<mlir::DenseI64ArrayAttr>(attribute);
  case Letter:
    return lists(rule.choices, std::string(1, char(readInt(op, name))));
  case Word:
    return lists(rule.choices, readEnum(op, name));
  case Fields:
    return hasFields(readText(op, name), rule.choices);
  }
  llvm_unreachable("every form has a case");
}

std::string describeRule(const Rule &rule) {
  constexpr std::array forms{"an integer",          "true or false", "an array<i64>",
                             "the code of one of ", "one of ",       "numbers for some of "};
  return forms[size_t(rule.holds)] + llvm::join(llvm::split(rule.choices, ' '), ", ");
}

} // namespace

Error checkAttributes(Operation *op) {
  static const auto byKind = [] {
    llvm::StringMap<SmallVector<const Rule *>> all;
    for (const Rule &rule : rules)
      for (StringRef kind : llvm::split(rule.kinds, ' '))
        all[kind].push_back(&rule);
    return all;
  }();
  for (const Rule *rule : byKind.lookup(getKind(op)))
    for (StringRef name : llvm::split(rule->names, ' '))
      if (bool isLeftOut = name.consume_back("?") && !findAttribute(op, name);
          !isLeftOut && !obeys(op, name, *rule))
        return expect(false, "'" + name + "' must be " + describeRule(*rule));
  return Error::success();
}

} // namespace tencast::stablehlo
