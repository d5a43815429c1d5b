// The program dialect.

include "graph/Base.td"
include "mlir/IR/SymbolInterfaces.td"

def Program_Dialect : Dialect {
  let name = "program";
  let cppNamespace = "::tencast::program";
  let summary = "Kernel calls on buffers. Internal: it may change at any time.";
  let useDefaultTypePrinterParser = 1;
  let dependentDialects = ["::tencast::graph::GraphDialect"];
}

def Program_Buffer : TypeDef<Program_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "a tensor in memory";
  let description = [{
    Written `!program.buffer<f32["seq", 64] strides [128, 1]>`. Strides count elements, may be
    symbolic, and are left out where they are dense.
  }];
  let parameters = (ins "::tencast::graph::TensorType":$tensor, ExprsParameter:$strides);
  let builders = [
    TypeBuilderWithInferredContext<(ins "::tencast::graph::TensorType":$tensor),
        "return $_get(tensor.getContext(), tensor, getDenseStrides(tensor.getShape()));">
  ];
  let hasCustomAssemblyFormat = 1;
}

class Program_Op<string mnemonic, list<Trait> traits = []> : Op<Program_Dialect, mnemonic, traits>;

def Program_KernelOp : Program_Op<"kernel", [Symbol, IsolatedFromAbove, SingleBlock]> {
  let summary = "The body of a `graph.kernel`, with the buffers that it reads and writes";
  let description = [{
    The back end declares here what the planner must know of its code. With neither declaration,
    no buffers overlap, and the kernel gets no other memory.

    `in_place` lists pairs `[argument, result]` for which the code is still right if the result lies
    exactly in the argument's memory. `scratch` is how many bytes of working memory each worker needs.

    That memory is planned for every worker that the ABI allows, unless `max_tasks` bounds the
    kernel's tasks. Then the first few workers have a row each, which stays in their caches, and any
    other worker takes a row that belongs to its task.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeArrayAttr:$buffers,
                       OptionalAttr<TypedArrayAttrBase<I64ArrayAttr, "pairs of indices">>:$in_place,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$scratch,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$max_tasks);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name $buffers attr-dict-with-keyword $region";
  let extraClassDeclaration = [{
    /// The arguments' come first, and then the results'.
    BufferType getBuffer(unsigned index) {
      return cast<BufferType>(cast<mlir::TypeAttr>(getBuffers()[index]).getValue());
    }
    bool mayOverwrite(unsigned argument, unsigned result);
    /// From one worker's scratch to the next one's, in bytes. 0 if there is none.
    int64_t getScratchStride();
    /// The workers that have a row of scratch of their own. The tasks' rows follow theirs.
    int64_t getScratchOwners();
  }];
}

def Program_EntryOp : Program_Op<"entry", [Symbol, IsolatedFromAbove, SingleBlock, NoTerminator]> {
  let summary = "An entry point: calls, in order";
  let description = [{
    Becomes `NAME_run`. `dims` holds the inputs' dimensions in the ABI's order, and `likely` the sizes
    to tune for. `plan-memory` sets the two activation sizes, unless a size is unbounded.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Graph_ExprsAttr:$dims, DenseI64ArrayAttr:$likely,
                       DefaultValuedAttr<I64Attr, "0">:$constants_size,
                       OptionalAttr<I64Attr>:$activations_size,
                       OptionalAttr<I64Attr>:$activations_bound);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name `dims` $dims attr-dict-with-keyword $region";
}

class Program_InnerOp<string mnemonic, list<Trait> traits = []>
    : Program_Op<mnemonic, traits # [ParentOneOf<["EntryOp", "IfOp", "LoopOp"]>]>;

class Program_BufferOp<string mnemonic> : Program_InnerOp<mnemonic> {
  let results = (outs Program_Buffer:$result);
}

def Program_PlaceholderOp : Program_BufferOp<"placeholder"> {
  let summary = "An array of the caller's";
  let description = [{
    `index` is its slot. The `output`s stand in the signature's order. An input and an output of
    `state` may have one slot, and then start at the same address.

    In the program that computes the weights, the caller is the compiler, and it passes the bytes
    of the constant `source`.
  }];
  let arguments = (ins I64Attr:$index, UnitAttr:$output, UnitAttr:$state,
                       Optional<Graph_Tensor>:$source);
  let assemblyFormat = [{
    $index (`output` $output^)? (`state` $state^)? (`=` $source^ `:` type($source))? attr-dict `->`
    qualified(type($result))
  }];
}

def Program_ConstantOp : Program_BufferOp<"constant"> {
  let summary = "Part of the constants region";
  let description = [{
    Only the program that computes the weights writes to one. There, a `source` is copied to it
    byte for byte.
  }];
  let arguments = (ins StrAttr:$name, I64Attr:$offset, Optional<Graph_Tensor>:$source);
  let assemblyFormat = [{
    $name `at` $offset (`=` $source^ `:` type($source))? attr-dict `->` qualified(type($result))
  }];
}

def Program_ActivationOp : Program_BufferOp<"activation"> {
  let summary = "Part of the activations region";
  let description = [{ `plan-memory` sets the steps [lower, upper) when it is live, and `offset`. }];
  let arguments = (ins OptionalAttr<DenseI64ArrayAttr>:$live, OptionalAttr<I64Attr>:$offset);
  let assemblyFormat = "(`live` $live^)? (`at` $offset^)? attr-dict `->` qualified(type($result))";
}

def Program_ViewOp : Program_BufferOp<"view"> {
  let summary = "Elements of another buffer, the first of them `offset` elements into it";
  let arguments = (ins Program_Buffer:$base, Graph_ExprsAttr:$offset);
  let assemblyFormat = "$base `` $offset attr-dict `:` type($base) `->` qualified(type($result))";
}

def Program_CallOp : Program_InnerOp<"call", [AttrSizedOperandSegments,
                                              DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs all the tasks of a kernel";
  let description = [{ `plan-memory` adds `scratch`, in rows, if the kernel needs it. }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<Program_Buffer>:$inputs,
                       Variadic<Program_Buffer>:$outputs, Optional<Program_Buffer>:$scratch);
  let assemblyFormat = [{
    $kernel (`in` $inputs^ `:` type($inputs))? `out` $outputs `:` type($outputs)
    (`scratch` $scratch^ `:` type($scratch))? attr-dict
  }];
}

def Program_AssertOp : Program_InnerOp<"assert"> {
  let summary = "`graph.assert`, on a buffer";
  let arguments = (ins Program_Buffer:$condition, I32Attr:$status, StrAttr:$message,
                       Optional<Program_Buffer>:$choice, OptionalAttr<StrArrayAttr>:$others);
  let assemblyFormat = [{
    $condition `else` $status $message (`or` $others^ `by` $choice `:` type($choice))? attr-dict `:`
    type($condition)
  }];
}

def Program_CallbackOp : Program_InnerOp<"callback", [AttrSizedOperandSegments]> {
  let summary = "`graph.callback`, on dense buffers";
  let arguments = (ins I32Attr:$index, StrAttr:$source, Variadic<Program_Buffer>:$inputs,
                       Variadic<Program_Buffer>:$outputs);
  let assemblyFormat = [{
    $index $source (`in` $inputs^ `:` type($inputs))? (`out` $outputs^ `:` type($outputs))? attr-dict
  }];
}

def Program_DimOp : Program_InnerOp<"dim"> {
  let summary = "`graph.dim`, on a buffer";
  let arguments = (ins Graph_ExprsAttr:$dims, Program_Buffer:$value, UnitAttr:$clamped);
  let assemblyFormat = "$dims `=` (`clamped` $clamped^)? $value attr-dict `:` type($value)";
}

def Program_LengthOp : Program_InnerOp<"length"> {
  let summary = "`graph.length` of the placeholder `index`, into a buffer";
  let arguments = (ins I64Attr:$index, Graph_ExprsAttr:$extent, Program_Buffer:$target);
  let assemblyFormat = "$index `else` $extent `to` $target attr-dict `:` type($target)";
}

def Program_SeedOp : Program_InnerOp<"seed"> {
  let summary = "`graph.seed`, into a buffer";
  let arguments = (ins Program_Buffer:$target);
  let assemblyFormat = "`to` $target attr-dict `:` type($target)";
}

def Program_MoveOp : Program_InnerOp<"move", [SameVariadicOperandSize]> {
  let summary = "Copies dense buffers, with their extents";
  let description = [{
    Where a target's extent is one of `dims`, that dimension then takes the source's extent.
  }];
  let arguments = (ins Variadic<Program_Buffer>:$sources, Variadic<Program_Buffer>:$targets,
                       Graph_ExprsAttr:$dims);
  let assemblyFormat = [{
    $sources `to` $targets `defines` $dims attr-dict `:` type($sources) `to` type($targets)
  }];
}

def Program_IfOp : Program_InnerOp<"if", [SingleBlock, NoTerminator, NoRegionArguments]> {
  let summary = "`graph.if`, on buffers";
  let arguments = (ins Program_Buffer:$condition);
  let regions = (region SizedRegion<1>:$thenRegion, SizedRegion<1>:$elseRegion);
  let assemblyFormat = [{
    $condition attr-dict-with-keyword `:` type($condition) $thenRegion `else` $elseRegion
  }];
}

def Program_LoopOp : Program_InnerOp<"loop", [SingleBlock, NoTerminator, NoRegionArguments]> {
  let summary = "`graph.loop`, on buffers";
  let description = [{ `count` includes the iteration that is running. }];
  let arguments = (ins Graph_ExprsAttr:$counter, Graph_ExprsAttr:$limit, Graph_ExprsAttr:$count,
                       Optional<Program_Buffer>:$condition);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $counter `below` $limit `counting` $count (`while` $condition^ `:` type($condition))?
    attr-dict-with-keyword $region
  }];
}
