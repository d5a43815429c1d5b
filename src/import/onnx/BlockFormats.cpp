// DequantizePacked: GGUF's formats, in which a block of bytes holds scales and a run of codes.
#include "import/Bits.h"
#include "import/onnx/PackingOps.h"

namespace tencast::onnx {
namespace {

using enum ElementType;

/// The block in which an element lies. Offsets count its bytes, and integers are int32.
class Block {
public:
  Block(Node &node, Point &point, int64_t size)
      : node(node), point(point), start(point[0] * size) {}

  /// The element's place in the block.
  const Expr &getIndex() const { return point[1]; }
  /// Which run of `length` elements it belongs to.
  Expr getRun(int64_t length) const { return floorDiv(getIndex(), length); }
  Scalar isFrom(int64_t first) const { return point.within(getIndex() - first); }
  Scalar getInteger(const Expr &expr) const { return point.index(expr, Int32); }

  Scalar readByte(const Expr &offset) const {
    return point.read(node.getInput(0), start + offset).to(Int32);
  }
  Scalar readSigned(const Expr &offset) const { return readByte(offset).to(Int8).to(Float32); }
  Scalar readPair(int64_t offset) const { return readByte(offset) | (readByte(offset + 1) << 8); }
  Scalar readHalf(int64_t offset) const {
    return readPair(offset).to(Int16).bitcast(Float16).to(Float32);
  }
  Scalar readSingle(int64_t offset) const {
    return (readPair(offset) | (readPair(offset + 2) << 16)).bitcast(Float32);
  }

  /// Code `index` of `bits` bits. The codes fill the lowest bits of `stride` bytes, then the next
  /// bits of the same bytes, and so on, before they go on to further bytes.
  Scalar readCode(int64_t offset, int64_t bits, int64_t stride, const Expr &index) const {
    int64_t perByte = 8 / bits;
    Expr plane = floorDiv(index, stride);
    Scalar byte = readByte(offset + floorDiv(plane, perByte) * stride + mod(index, stride));
    return keepBits(byte >> getInteger(mod(plane, perByte) * bits), bits);
  }
  /// The element's own code.
  Scalar readCode(int64_t offset, int64_t bits, int64_t stride) const {
    return readCode(offset, bits, stride, getIndex());
  }

  Scalar lookUp(ArrayRef<int64_t> table, const Scalar &index) const {
    return point.gather(makeTable(node, Int32, table), Expr(0), 0, index);
  }

private:
  Node &node;
  Point &point;
  Expr start;
};

Scalar scale(const Scalar &factor, const Scalar &code) { return factor * code.to(Float32); }
Scalar joinCodes(const Scalar &low, const Scalar &high) { return low | (high << 4); }

/// The high bits come first, at `offset`.
Scalar readFiveBits(const Block &b, int64_t offset) {
  return joinCodes(b.readCode(offset + 4, 4, 16), b.readCode(offset, 1, 1));
}

Scalar readNonlinear(const Block &b, int64_t offset) {
  return b.lookUp({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                  b.readCode(offset, 4, 16));
}

/// Twice the value of a 4-bit float.
Scalar readDoubledFloat(const Block &b, int64_t offset, int64_t stride) {
  return b.lookUp({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
                  b.readCode(offset, 4, stride));
}

Scalar decodeQ2K(const Block &b) {
  Scalar scales = b.readByte(b.getRun(16));
  Scalar scaled = scale(scale(b.readHalf(80), scales & 15), b.readCode(16, 2, 32));
  return scaled - scale(b.readHalf(82), scales >> 4);
}

Scalar decodeQ3K(const Block &b) {
  Expr run = b.getRun(16);
  Scalar factor = joinCodes(b.readCode(96, 4, 8, run), b.readCode(104, 2, 4, run)) - 32;
  Scalar code = (b.readCode(32, 2, 32) | (b.readCode(0, 1, 32) << 2)) - 4;
  return scale(scale(b.readHalf(108), factor), code);
}

/// Q4_K and Q5_K give each run a scale and a minimum of six bits. Those of the last four runs
/// borrow their top bits from the bytes of the first four.
Scalar applySixBitScales(const Block &b, const Scalar &code) {
  Expr run = mod(b.getRun(32), 4);
  auto read = [&](int64_t offset, int64_t shift) {
    Scalar early = b.readByte(offset + run);
    Scalar late = joinCodes((b.readByte(12 + run) >> static_cast<double>(shift)) & 15, early >> 6);
    return select(b.isFrom(128), late, early & 63);
  };
  Scalar scaled = scale(scale(b.readHalf(0), read(4, 0)), code);
  return scaled - scale(b.readHalf(2), read(8, 4));
}

Scalar decodeQ6K(const Block &b) {
  Scalar code = joinCodes(b.readCode(0, 4, 64), b.readCode(128, 2, 32)) - 32;
  return scale(b.readHalf(208) * b.readSigned(192 + b.getRun(16)), code);
}

Scalar decodeIQ4XS(const Block &b) {
  Expr run = b.getRun(32);
  Scalar factor = joinCodes(b.readCode(4, 4, 1, run), b.readCode(2, 2, 1, run)) - 32;
  return scale(scale(b.readHalf(0), factor), readNonlinear(b, 8));
}

/// A byte is a fraction of 256, whose digits in base 3 are codes. There are three groups of bytes.
Scalar decodeTQ1(const Block &b) {
  auto read = [&](int64_t first, int64_t offset, int64_t stride) {
    Scalar digit = b.getInteger(floorDiv(b.getIndex() - first, stride));
    return b.readByte(offset + mod(b.getIndex(), stride)) * b.lookUp({1, 3, 9, 27, 81}, digit);
  };
  Scalar shifted = select(b.isFrom(160), read(160, 32, 16), read(0, 0, 32));
  shifted = select(b.isFrom(240), read(240, 48, 4), shifted);
  return scale(b.readHalf(52), (((shifted & 255) * 3) >> 8) - 1);
}

/// The scale is 2 to the power of a byte less 128; the two least are subnormal.
Scalar decodeMXFP4(const Block &b) {
  Scalar exponent = b.readByte(0);
  Scalar bits = select(exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23);
  return scale(bits.bitcast(Float32), readDoubledFloat(b, 1, 16));
}

/// The scale is half of a float8_e4m3fn that has no sign, and has 0 in the place of NaN.
Scalar decodeNVFP4(const Block &b) {
  Scalar byte = b.readByte(b.getRun(16));
  Scalar code = select(byte == 127, 0, byte & 127);
  Scalar normal = ((code << 20) + ((127 - 8) << 23)).bitcast(Float32);
  return scale(select(code < 8, code.to(Float32) * 0x1p-10, normal), readDoubledFloat(b, 4, 8));
}

struct BlockFormat {
  llvm::StringLiteral name;
  int64_t elements;
  int64_t bytes;
  Scalar (*decode)(const Block &);
};

constexpr auto blockFormats = std::to_array<BlockFormat>({
    {"gguf:q1_0", 128, 18,
     [](const Block &b) { return scale(b.readHalf(0), b.readCode(2, 1, 1) * 2 - 1); }},
    {"gguf:q2_0", 64, 18,
     [](const Block &b) { return scale(b.readHalf(0), b.readCode(2, 2, 1) - 1); }},
    {"gguf:q4_0", 32, 18,
     [](const Block &b) { return scale(b.readHalf(0), b.readCode(2, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](const Block &b) { return scale(b.readHalf(0), b.readCode(4, 4, 16)) + b.readHalf(2); }},
    {"gguf:q5_0", 32, 22,
     [](const Block &b) { return scale(b.readHalf(0), readFiveBits(b, 2) - 16); }},
    {"gguf:q5_1", 32, 24,
     [](const Block &b) { return scale(b.readHalf(0), readFiveBits(b, 4)) + b.readHalf(2); }},
    {"gguf:q8_0", 32, 34,
     [](const Block &b) { return b.readHalf(0) * b.readSigned(2 + b.getIndex()); }},
    {"gguf:q8_1", 32, 36,
     [](const Block &b) { return b.readHalf(0) * b.readSigned(4 + b.getIndex()); }},
    {"gguf:q2_k", 256, 84, decodeQ2K},
    {"gguf:q3_k", 256, 110, decodeQ3K},
    {"gguf:q4_k", 256, 144,
     [](const Block &b) { return applySixBitScales(b, b.readCode(16, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](const Block &b) {
       return applySixBitScales(b, joinCodes(b.readCode(48, 4, 32), b.readCode(16, 1, 32)));
     }},
    {"gguf:q6_k", 256, 210, decodeQ6K},
    {"gguf:q8_k", 256, 292,
     [](const Block &b) { return b.readSingle(0) * b.readSigned(4 + b.getIndex()); }},
    {"gguf:iq4_nl", 32, 18,
     [](const Block &b) { return scale(b.readHalf(0), readNonlinear(b, 2)); }},
    {"gguf:iq4_xs", 256, 136, decodeIQ4XS},
    {"gguf:tq1_0", 256, 54, decodeTQ1},
    {"gguf:tq2_0", 256, 66,
     [](const Block &b) { return scale(b.readHalf(64), b.readCode(0, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17, decodeMXFP4},
    {"gguf:nvfp4", 64, 36, decodeNVFP4},
});

} // namespace

Expected<Tensor> lowerDequantizePacked(Node &node) {
  StringRef name = node.getString("format", "");
  const auto *format = std::ranges::find(blockFormats, name, &BlockFormat::name);
  if (format == blockFormats.end())
    return makeError("the format '{0}' is not supported", name);
  TENCAST_TRY(ElementType type, node.getType("output_dtype", Float32));
  if (!isFloat(type) || getInfo(type).bytes == 1)
    return makeError("'output_dtype' cannot be {0}", getInfo(type).name);
  Ints extents = node.getInts("shape");
  Exprs shape(extents.begin(), extents.end());
  TENCAST_CHECK(checkShape(shape));
  if (extents.empty() || extents.back() % format->elements != 0)
    return makeError("the rows of the shape {0} do not fill whole blocks of {1}", describe(shape),
                     format->elements);
  Expr blocks = floorDiv(product(shape), format->elements);
  TENCAST_CHECK(checkBytes(node.getInput(0)));
  TENCAST_CHECK(node.conform(node.getInput(0), blocks * format->bytes, "the input").takeError());

  Tensor values = node.map({blocks, format->elements}, [&](Point &point) {
    return format->decode(Block(node, point, format->bytes)).to(type);
  });
  return node.reshape(values, shape);
}

} // namespace tencast::onnx
