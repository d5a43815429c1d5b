// The operations of the graph dialect.

include "graph/Base.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Graph_Op<string mnemonic, list<Trait> traits = []> : Op<Graph_Dialect, mnemonic, traits>;

def Graph_Scalar : AnyTypeOf<[AnyFloat, AnySignlessInteger]>;

//===--- Constants ----------------------------------------------------------------------------===//

def Graph_ConstantOp : Graph_Op<"constant", [Pure]> {
  let summary = "A small constant, held in the IR";
  let arguments = (ins ElementsAttr:$value);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$value attr-dict `->` qualified(type($result))";
  let hasVerifier = 1;
}

def Graph_WeightOp : Graph_Op<"weight", [Pure]> {
  let summary = "A large constant, held outside the IR";
  let description = [{
    Names dense row-major little-endian bytes. If they lie in a file, `file` and `offset` say where.
    Otherwise the attribute `graph.bytes` names a resource, which is printed after the module.
  }];
  let arguments = (ins StrAttr:$key, OptionalAttr<StrAttr>:$file, OptionalAttr<I64Attr>:$offset);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$key attr-dict `->` qualified(type($result))";
  let hasVerifier = 1;
}

//===--- Elementwise and indexing work --------------------------------------------------------===//

def Graph_MapOp : Graph_Op<"map", [Pure, SingleBlock, NoRegionArguments]> {
  let summary = "Computes each element of a tensor on its own";
  let description = [{
    The body runs once for each position in the result, which its expressions name as `i0`, `i1`
    and so on. It holds `graph.read`, `graph.index`, `graph.within`, `graph.rescale`, and scalar
    ops of `arith` and `math`. Reads refer directly to tensors outside the body. This adds a
    transposed matrix to itself:

    ```mlir
    %y = graph.map -> !graph.tensor<f32[4, 4]> {
      %a = graph.read %x["i0{4}", "i1{4}"] : <f32[4, 4]>
      %b = graph.read %x["i1{4}", "i0{4}"] : <f32[4, 4]>
      %sum = arith.addf %a, %b : f32
      graph.yield %sum : f32
    }
    ```

    No scalar op is undefined here. An integer quotient or remainder by zero is 0, and the most
    negative integer divided by -1 is itself, with remainder 0. A shift by the width or more shifts
    every bit out. A float converts to the nearest integer in range, towards zero, and NaN to 0.

    A `pinned` map is always stored: no reader inlines it.
  }];
  let arguments = (ins UnitAttr:$pinned);
  let results = (outs Graph_Tensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`pinned` $pinned^)? attr-dict-with-keyword `->` qualified(type($result)) $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    llvm::ArrayRef<Expr> getShape() { return getType().getShape(); }
    mlir::Value getYielded() { return getBody()->getTerminator()->getOperand(0); }
  }];
}

def Graph_ReadOp : Graph_Op<"read", [Pure, HasParent<"MapOp">,
    TypesMatchWith<"the result is an element", "tensor", "result",
                   "::llvm::cast<TensorType>($_self).getElementType()">]> {
  let summary = "One element of a tensor";
  let description = [{
    `position` has an expression for each axis. In it `v0`, `v1` and so on stand for the `dynamic`
    operands, each clamped to the extent that its variable states. If a guard is negative, nothing
    is read and the result is zero; otherwise the position must be inside the tensor.
  }];
  let arguments = (ins Graph_Tensor:$tensor, Variadic<I64>:$dynamic, Graph_ExprsAttr:$position,
                       DefaultValuedAttr<Graph_ExprsAttr, "::llvm::ArrayRef<::tencast::Expr>()">:$guards);
  let results = (outs Graph_Scalar:$result);
  let assemblyFormat = [{
    $tensor `` $position (`(` $dynamic^ `)`)? (`if` $guards^)? attr-dict `:` type($tensor)
  }];
  let hasVerifier = 1;
}

def Graph_IndexOp : Graph_Op<"index", [Pure, HasParent<"MapOp">]> {
  let summary = "The value of one expression of the position and the dimensions";
  let arguments = (ins Graph_ExprsAttr:$exprs);
  let results = (outs I64:$result);
  let assemblyFormat = "$exprs attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    const Expr &getExpr() { return getExprs().front(); }
  }];
}

def Graph_WithinOp : Graph_Op<"within", [Pure, HasParent<"MapOp">]> {
  let summary = "Whether no guard is negative; it selects the fill value of a guarded read";
  let arguments = (ins Graph_ExprsAttr:$guards);
  let results = (outs I1:$result);
  let assemblyFormat = "$guards attr-dict";
}

def Graph_Words : AnyTypeOf<[I32, VectorOfNonZeroRankOf<[I32]>]>;

def Graph_RescaleOp : Graph_Op<"rescale", [Pure, SameOperandsAndResultType]> {
  let summary = "Multiplies an integer by a fraction below 1, in fixed point";
  let description = [{
    Gives `value * multiplier / 2^(31 + shift)`, rounded twice, as TFLite's kernels do: the product
    over `2^31` to the nearest integer with ties upwards, and that over `2^shift` with ties away
    from zero. `multiplier` must not be negative, and `shift` must lie between 0 and 31.

    It is a scalar op of a map. Kernels also apply it to vectors, until `expand-math` replaces it.
  }];
  let arguments = (ins Graph_Words:$value, Graph_Words:$multiplier, Graph_Words:$shift);
  let results = (outs Graph_Words:$result);
  let assemblyFormat = "operands attr-dict `:` type($result)";
}

def Graph_YieldOp : Graph_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends a body with its results";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Graph_ConcatOp : Graph_Op<"concat", [Pure]> {
  let summary = "Joins tensors along an axis";
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $inputs `along` $axis attr-dict `:` type($inputs) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Graph_UpdateOp : Graph_Op<"update", [Pure, AllTypesMatch<["base", "result"]>]> {
  let summary = "Replaces a box of a tensor";
  let description = [{
    The result is `base`, but holds `patch` in the box that starts at `origin`, and which must lie
    inside it. In `origin`, `v0`, `v1` and so on stand for the `dynamic` operands. Each is an
    `i64[]`, is clamped to the extent that its variable states, and may only be added to a start.

    It costs only the box if nothing needs `base` afterwards, and otherwise one copy more.
  }];
  let arguments = (ins Graph_Tensor:$base, Graph_Tensor:$patch, Variadic<Graph_Tensor>:$dynamic,
                       Graph_ExprsAttr:$origin);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $patch `into` $base `at` $origin (`(` $dynamic^ `:` type($dynamic) `)`)? attr-dict `:`
    type($patch) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

//===--- Reductions and contractions ----------------------------------------------------------===//

def Graph_ReduceOp : Graph_Op<"reduce", [Pure, SingleBlock]> {
  let summary = "Combines the elements along some axes";
  let description = [{
    The inputs have one shape; the results have it too, with 1 on the sorted `axes`. The body takes
    a partial result for each input, then another for each, and yields their combination. It must
    be associative and commutative, with `identities` as its neutral elements, since any order may
    be used. An arg-max reduces values and indices together. Pooling reduces a map that lists each
    window along extra axes; that map is never stored.
  }];
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, DenseI64ArrayAttr:$axes,
                       ArrayAttr:$identities);
  let results = (outs Variadic<Graph_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $inputs `over` $axes `from` $identities attr-dict-with-keyword `:` type($inputs) `->`
    type($results) $region
  }];
  let hasRegionVerifier = 1;
}

def Graph_DotOp : Graph_Op<"dot", [Pure]> {
  let summary = "Batched matrix product";
  let description = [{
    `[batch..., rows..., K]` times `[batch..., K, N]` gives `[batch..., rows..., N]`. The rank of
    `rhs` says how many batch axes there are, and there is at least one row axis. All three have
    one element type, of 32 or 64 bits.
  }];
  let arguments = (ins Graph_Tensor:$lhs, Graph_Tensor:$rhs);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Graph_ConvOp : Graph_Op<"conv", [Pure]> {
  let summary = "Convolution, with channels innermost";
  let description = [{
    `[N, spatial..., C]` and a filter `[window..., C / groups, M]` give `[N, output..., M]`. Output
    `o` and tap `t` meet at input `o * stride + t * dilation - padding`, which counts as zero
    outside the input; so the result's shape implies the padding at the far end. The filter's shape
    is static. All three have one element type, of 32 or 64 bits. A `direct` convolution keeps its
    own products: no other algorithm may replace it.
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Tensor:$filter, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$dilations, Graph_ExprsAttr:$padding, I64Attr:$groups,
                       UnitAttr:$direct);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $input `,` $filter `strides` $strides `dilations` $dilations `padding` $padding `groups` $groups
    attr-dict `:` type($input) `,` type($filter) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Graph_AttendOp : Graph_Op<"attend", [Pure]> {
  let summary = "Averages rows, weighted by the softmax of their scores";
  let description = [{
    `dot(softmax(scores), values)`, where the softmax runs along the last axis and the shapes are
    those of `graph.dot`. With `nan_to_zero`, a weight that would be NaN is zero, as all are where
    every score is minus infinity. Elements are `f32`, and the values' last extent is static.

    In one kernel with the dot that gives the scores, this is attention with no score in memory.
  }];
  let arguments = (ins Graph_Tensor:$scores, Graph_Tensor:$values, UnitAttr:$nan_to_zero);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $scores `,` $values (`nan_to_zero` $nan_to_zero^)? attr-dict `:` type($scores) `,` type($values)
    `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Graph_WinogradInputOp : Graph_Op<"winograd_input", [Pure]> {
  let summary = "The first step of Winograd's convolution";
  let description = [{
    Cuts `[N, spatial..., C]`, with zeros around it, into overlapping squares, and transforms each.
    The result is `[points, N, squares..., groups * C]`. `outputs` are the convolution's spatial
    extents. Winograd.h explains the other attributes, has the matrices, and says what the last two
    points hold. Elements are `f32`.
  }];
  let arguments = (ins Graph_Tensor:$input, DenseI64ArrayAttr:$tiles, DenseI64ArrayAttr:$taps,
                       DenseI64ArrayAttr:$window, DenseI64ArrayAttr:$dilations,
                       Graph_ExprsAttr:$padding, Graph_ExprsAttr:$outputs);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $input `tiles` $tiles `taps` $taps `of` $window `dilations` $dilations `padding` $padding
    `for` $outputs attr-dict `:` type($input) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Graph_WinogradOutputOp : Graph_Op<"winograd_output", [Pure]> {
  let summary = "The last step of Winograd's convolution";
  let description = [{
    Turns `[points, N, squares..., M]` into tiles of pixels, and keeps the part of them that is
    inside `[N, spatial..., M]`. A square that fails the test in Winograd.h is instead the plain
    convolution of `image` and `filter`. That is packed in panels of output channels, as
    `[panel, run of taps, C, tap in run, channel in panel]`.
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Tensor:$image, Graph_Tensor:$filter,
                       DenseI64ArrayAttr:$tiles, DenseI64ArrayAttr:$taps, DenseI64ArrayAttr:$window,
                       DenseI64ArrayAttr:$dilations, Graph_ExprsAttr:$padding);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $input `tiles` $tiles `taps` $taps `of` $window `or` $image `,` $filter `dilations` $dilations
    `padding` $padding attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Graph_FourierOp : Graph_Op<"fourier", [Pure]> {
  let summary = "The discrete Fourier transform along an axis";
  let description = [{
    A complex tensor is two of `f32` or `f64`: its real and its imaginary part. The length `n` is
    fixed, and not 0. With two inputs and two results, bin `k` is the sum of
    `x[j] * exp(-2 pi i * j * k / n)`. Swapping the parts of both gives the inverse, times `n`.

    With one input, `x` is real, and the results hold the first `n / 2 + 1` bins. With one result,
    it is the inverse of that, times `n`. It then ignores the imaginary parts of the bins 0 and, if
    `n` is even, `n / 2`.
  }];
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs Variadic<Graph_Tensor>:$results);
  let assemblyFormat = "$inputs `along` $axis attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

//===--- Work in order ------------------------------------------------------------------------===//

def Graph_ScanOp : Graph_Op<"scan", [Pure, SingleBlock]> {
  let summary = "Running totals along an axis";
  let description = [{
    The inputs have one shape, and each result has its input's type. Element 0 of the results is
    that of the inputs; element `i` is what the body yields for element `i - 1` of each result, then
    element `i` of each input. A running sum of floats may be more exact than that.
  }];
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs Variadic<Graph_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $inputs `along` $axis attr-dict-with-keyword `:` type($inputs) `->` type($results) $region
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether it only adds up one tensor of `f32`.
    bool isFloatSum();
  }];
}

def Graph_ScatterOp : Graph_Op<"scatter", [Pure, SingleBlock]> {
  let summary = "Writes rows at data-dependent places";
  let description = [{
    The result starts as `base`, of the shape `[N, row...]`. `indices` is `i64[M]` and `updates` is
    `[M, row...]`. In order, each row of `updates` is combined into the row that its index names:
    the body takes the old element, then the update. An index outside `[0, N)` writes nothing.
  }];
  let arguments = (ins Graph_Tensor:$base, Graph_Tensor:$indices, Graph_Tensor:$updates);
  let results = (outs Graph_Tensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $updates `into` $base `at` $indices attr-dict-with-keyword `:` type($updates) `,` type($base) `,`
    type($indices) `->` qualified(type($result)) $region
  }];
  let hasRegionVerifier = 1;
}

def Graph_SortOp : Graph_Op<"sort", [Pure, SingleBlock]> {
  let summary = "The first elements along the last axis, in some order";
  let description = [{
    The inputs have one shape, and are permuted together. The results have it too, but for the last
    extent, which may be smaller and must not be larger. The body takes an element of each input,
    then another, and yields whether the former come first. That must be a strict total order, so
    ties are broken by an input of indices.
  }];
  let arguments = (ins Variadic<Graph_Tensor>:$inputs);
  let results = (outs Variadic<Graph_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $inputs attr-dict-with-keyword `:` type($inputs) `->` type($results) $region
  }];
  let hasRegionVerifier = 1;
}

def Graph_LookupOp : Graph_Op<"lookup", [Pure]> {
  let summary = "Combines the rows of a table that each bag of indices names";
  let description = [{
    `table` is `[N, D]`, of `f32` or `f64`, and N is at least 1. `indices` is `[M]`, but only its
    first `length` elements exist: that is one `i64`, clamped to `[0, M]`. Bag `b` holds those from
    `starts[b]` up to `ends[b]`. A negative bound counts from `length`, and a negative index from N.
    Bounds are then clamped to `[0, length]`. Indices and bounds are `i32` or `i64`.

    Row `b` of `rows` is the "sum", "mean" or "max" of the bag's rows, each times its element of
    `weights`, which is `[M]` and exists as far as `indices` does. An empty bag's sum and mean are
    0, and its maximum is minus infinity. `valid`, one boolean, says whether every index that a bag
    holds names a row. One that does not stands for the last row.
  }];
  let arguments = (ins StrAttr:$mode, Graph_Tensor:$table, Graph_Tensor:$indices,
                       Graph_Tensor:$length, Graph_Tensor:$starts, Graph_Tensor:$ends,
                       Optional<Graph_Tensor>:$weights);
  let results = (outs Graph_Tensor:$rows, Graph_Tensor:$valid);
  let assemblyFormat = [{
    $mode $table `at` $indices `below` $length `from` $starts `to` $ends (`times` $weights^)?
    attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Graph_ForestOp : Graph_Op<"forest", [Pure, AttrSizedOperandSegments]> {
  let summary = "Combines the leaves that each row reaches in some decision trees";
  let description = [{
    `keys` is `[N, K]` and `categories` is `[N, C]`, both of `i32` or both of `i64`. Their columns
    are numbered together, the keys first. A branch names a column, and holds a number of that
    type. A row goes to the second child if its key is above that number, without sign, or if its
    category has no bit in common with it. So the maps that give the keys decide how floats compare.

    `nodes` and `trees` are constants of `i32`, which Forest.h describes. Row `n` of the result is
    the "sum", "min" or "max" of the leaves that the row reaches, taken in the order of the trees,
    from 0 or an infinity. The result is `[N, targets]`, of floats as wide as a key. A leaf's number
    names a row of `values`, `[L, targets]`. Without those it is the bits of one float, which counts
    for its tree's target alone.

    The mode "leaves" instead gives `i32[N, trees]`: which node each row reaches in each tree.

    The last two operands only save work, and may be ignored. `leaves` is such a result for the
    first rows. `crowns` restates the tops of the trees, in a form of the back end's own.
  }];
  let arguments = (ins StrAttr:$mode, Graph_Tensor:$keys, Optional<Graph_Tensor>:$categories,
                       Graph_Tensor:$nodes, Graph_Tensor:$trees, Optional<Graph_Tensor>:$values,
                       Optional<Graph_Tensor>:$leaves, Optional<Graph_Tensor>:$crowns);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $mode $keys (`and` $categories^)? `through` $nodes `from` $trees (`to` $values^)?
    (`leaves` $leaves^)? (`crowns` $crowns^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

//===--- What only a run can tell -------------------------------------------------------------===//

def Graph_SeedOp : Graph_Op<"seed", [Pure]> {
  let summary = "The call's random seed, an `i64[]`";
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "attr-dict `->` qualified(type($result))";
}

def Graph_LengthOp : Graph_Op<"length", [Pure]> {
  let summary = "How much of a partial or padded input the caller gave, an `i64[]`";
  let description = [{
    `input` is an argument of the function. The result is its first extent, unless the call says
    otherwise; then it is whatever the call says, which nothing has checked.
  }];
  let arguments = (ins Graph_Tensor:$input);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` qualified(type($result))";
}

def Graph_CallbackOp : Graph_Op<"callback"> {
  let summary = "Calls the caller's function `index`, which may have effects or end the run";
  let description = [{
    It runs exactly where it stands, whether or not its results are used: no pass may drop, share,
    fold or move it. `source` is the user's line, for messages.
  }];
  let arguments = (ins I32Attr:$index, StrAttr:$source, Variadic<Graph_Tensor>:$inputs);
  let results = (outs Variadic<Graph_Tensor>:$results);
  let assemblyFormat = "$index $source `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)";
}

def Graph_DimOp : Graph_Op<"dim"> {
  let summary = "Gives a new dimension the value of one `i64`";
  let description = [{
    The ops after it in its block may use the dimension. A value outside the dimension's range ends
    the run, unless it is `clamped` to that range.
  }];
  let arguments = (ins Graph_ExprsAttr:$dims, Graph_Tensor:$value, UnitAttr:$clamped);
  let assemblyFormat = "$dims `=` (`clamped` $clamped^)? $value attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def Graph_IfOp : Graph_Op<"if", [SingleBlock, NoRegionArguments]> {
  let summary = "Runs the first region if one boolean is true, or else the second";
  let description = [{
    The regions may use any tensor from outside. What they yield has the results' types, except
    where a result's extent is one of the new dimensions `dims`: that takes the yielded extent.
  }];
  let arguments = (ins Graph_Tensor:$condition,
                       DefaultValuedAttr<Graph_ExprsAttr, "::llvm::ArrayRef<::tencast::Expr>()">:$dims);
  let results = (outs Variadic<Graph_Tensor>:$results);
  let regions = (region SizedRegion<1>:$thenRegion, SizedRegion<1>:$elseRegion);
  let assemblyFormat = [{
    $condition (`defines` $dims^)? attr-dict-with-keyword `:` functional-type($condition, $results)
    $thenRegion `else` $elseRegion
  }];
  let hasRegionVerifier = 1;
}

def Graph_LoopOp : Graph_Op<"loop", [SingleBlock]> {
  let summary = "Repeats a region";
  let description = [{
    The dimension `counter` goes from 0 up to, but not including, `limit`. The body takes the
    carried tensors, which start as `initial`, and may use any tensor from outside. It yields their
    next values, and then any slices. The results are the last carried tensors, and then the slices
    of all iterations, stacked along a new first axis.

    A carried tensor's extent may be one of the new dimensions `dims`, which then takes the initial
    or the yielded extent. With a `count`, the loop also ends as soon as the first carried tensor,
    one boolean, is false; that new dimension is the number of iterations. A slice's shape uses no
    dimension that the loop or its body defines.
  }];
  let arguments = (ins Variadic<Graph_Tensor>:$initial, Graph_ExprsAttr:$counter,
                       Graph_ExprsAttr:$limit,
                       DefaultValuedAttr<Graph_ExprsAttr, "::llvm::ArrayRef<::tencast::Expr>()">:$count,
                       DefaultValuedAttr<Graph_ExprsAttr, "::llvm::ArrayRef<::tencast::Expr>()">:$dims);
  let results = (outs Variadic<Graph_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $counter `below` $limit (`counting` $count^)? (`defines` $dims^)? `(` $initial `)`
    attr-dict-with-keyword `:` functional-type($initial, $results) $region
  }];
  let hasRegionVerifier = 1;
}

//===--- Checks -------------------------------------------------------------------------------===//

def Graph_RequireOp : Graph_Op<"require"> {
  let summary = "What was assumed of the dimensions: that no expression is negative";
  let description = [{
    Checked on entry, before any kernel runs, if it stands in the function itself and uses only the
    inputs' dimensions. Otherwise it is checked where it stands.
  }];
  let arguments = (ins Graph_ExprsAttr:$conditions, StrAttr:$message);
  let assemblyFormat = "$conditions $message attr-dict";
}

def Graph_AssertOp : Graph_Op<"assert"> {
  let summary = "Ends the run with a status of the ABI unless one boolean is true";
  let description = [{
    With `choice`, one `i32`, the message is that element of the list of `message` and the `others`.
    A choice outside the list takes the last.
  }];
  let arguments = (ins Graph_Tensor:$condition, I32Attr:$status, StrAttr:$message,
                       Optional<Graph_Tensor>:$choice, OptionalAttr<StrArrayAttr>:$others);
  let builders = [
    OpBuilder<(ins "::mlir::Value":$condition, "uint32_t":$status, "::llvm::StringRef":$message),
        "build($_builder, $_state, condition, status, message, nullptr, nullptr);">
  ];
  let assemblyFormat = [{
    $condition `else` $status $message (`or` $others^ `by` $choice `:` type($choice))? attr-dict `:`
    type($condition)
  }];
  let hasVerifier = 1;
}

//===--- Kernels ------------------------------------------------------------------------------===//

def Graph_KernelOp : Graph_Op<"kernel", [Pure, SingleBlock, IsolatedFromAbove]> {
  let summary = "Operations that become one function";
  let description = [{
    The body takes the inputs and yields the results; nothing else in it is stored. A `constant`
    kernel depends only on weights, and runs once, while the weights file is written.

    A body may consist of further kernels, its *stages*. The back end then runs them together.
  }];
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, UnitAttr:$constant);
  let results = (outs Variadic<Graph_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`constant` $constant^)? `(` $inputs `)` attr-dict-with-keyword `:`
    functional-type($inputs, $results) $region
  }];
  let hasRegionVerifier = 1;
}
