#include "kernels/loop/lanes.h"

#include <algorithm>

#include "kernels/loop/emitter.h"

namespace dy2st::kernels::loop {
namespace {

// Shuffles within a block of this many bytes are cheaper than those that cross blocks.
constexpr int kBlockBytes = 16;

// The integer dtype to move a mask's lanes about in.
DType carrier(const Machine& machine, int lanes) {
  return lanes == machine.lanes(DType::Int64) ? DType::Int64 : DType::Int32;
}

void append_registers(Value vector, std::vector<Value>& registers) {
  if (vector.emitter().fits(vector.type())) return registers.push_back(vector);
  append_registers(half(vector, 0), registers);
  append_registers(half(vector, 1), registers);
}

Value shuffle_registers(Value a, Value b, std::vector<int64_t> picks) {
  const int lanes = a.lanes();
  bool is_a = true;
  for (int i = 0; i < lanes; ++i) is_a &= picks[i] == -1 || picks[i] == i;
  if (is_a) return a;
  return emit(Opcode::Shuffle, a.type(), {a, b}, a.emitter().intern(std::move(picks)));
}

// Picks lanes from any number of registers laid end to end, merging in one source at a time.
Value pick_from_registers(std::span<const Value> registers, std::span<const int> picks) {
  const int lanes = registers[0].lanes();
  if (std::ssize(picks) > lanes) {
    const Value low = pick_from_registers(registers, picks.first(picks.size() / 2));
    return concat(low, pick_from_registers(registers, picks.last(picks.size() / 2)));
  }
  std::vector<int> sources;
  for (const int pick : picks) {
    if (pick >= 0 && std::ranges::count(sources, pick / lanes) == 0)
      sources.push_back(pick / lanes);
  }
  if (sources.empty()) return registers[0];
  if (sources.size() == 1) sources.push_back(sources[0]);

  Value result = registers[sources[0]];
  std::vector<int64_t> step(lanes, -1);
  for (size_t next = 1; next < sources.size(); ++next) {
    for (int i = 0; i < lanes; ++i) {
      if (step[i] >= 0) {
        step[i] = i;
      } else if (picks[i] >= 0 && picks[i] / lanes == sources[0]) {
        step[i] = picks[i] % lanes;
      } else if (picks[i] >= 0 && picks[i] / lanes == sources[next]) {
        step[i] = lanes + picks[i] % lanes;
      }
    }
    result = shuffle_registers(result, registers[sources[next]], step);
  }
  return result;
}

// Lane i of the result is lane pick(i) of the vectors laid end to end.
Value pick_lanes(std::span<const Value> vectors, const std::function<int(int)>& pick) {
  const Type type = vectors[0].type();
  if (!type.is_vector()) return vectors[std::max(pick(0), 0)];
  const Machine& machine = vectors[0].builder().machine();
  const DType dtype = type.dtype == DType::Bool ? carrier(machine, type.lanes) : type.dtype;
  std::vector<Value> registers;
  for (const Value vector : vectors) {
    require(vector.type() == type, "shuffled vectors differ in type");
    append_registers(cast(vector, dtype), registers);
  }
  std::vector<int> picks(type.lanes);
  for (int i = 0; i < type.lanes; ++i) picks[i] = pick(i);
  return cast(pick_from_registers(registers, picks), type.dtype);
}

// In each group of lanes: the even (or odd) units of a's group, then those of b's.
Value unzip(Value a, Value b, int unit, int group, int odd) {
  const Value pair[] = {a, b};
  const int lanes = a.lanes();
  return pick_lanes(pair, [&](int i) {
    const int position = i % group, within_half = position % (group / 2);
    return (position < group / 2 ? 0 : lanes) + (i - position) +
           (2 * (within_half / unit) + odd) * unit + within_half % unit;
  });
}

int block_lanes(Type type) {
  return std::min<int>(type.lanes, kBlockBytes / item_size(bits_dtype(type.dtype)));
}

// Transposes the squares of units that lie in each group of lanes of rows[0], rows[stride], ...
void transpose_units(Value* rows, int stride, int unit, int group) {
  const int count = group / unit;
  std::vector<Value> next(count);
  for (int round = 1; round < count; round *= 2) {
    for (int i = 0; i < count; ++i) {
      const int pair = i / 2 * 2;
      next[i / 2 + i % 2 * count / 2] =
          unzip(rows[pair * stride], rows[(pair + 1) * stride], unit, group, i % 2);
    }
    for (int i = 0; i < count; ++i) rows[i * stride] = next[i];
  }
}

Value mask_bits(Value mask, graph::Op op) {
  while (!mask.emitter().fits(mask.type()) || node_of(mask).op == Opcode::Concat) {
    mask = apply(op, {half(mask, 0), half(mask, 1)});
  }
  const Value bits = emit(Opcode::MaskBits, DType::Int32, {mask});
  return op == graph::Op::Or ? bits != 0 : bits == (1 << mask.lanes()) - 1;
}

}  // namespace

Value broadcast(Value scalar, int lanes) {
  if (scalar.lanes() == lanes) return scalar;
  require(scalar.lanes() == 1, "vectors differ in lanes");
  if (scalar.dtype() == DType::Bool) {
    return broadcast(cast(scalar, carrier(scalar.builder().machine(), lanes)), lanes) != 0;
  }
  return emit(Opcode::Broadcast, {scalar.dtype(), lanes}, {scalar});
}

Value half(Value vector, int which) {
  return emit(Opcode::Half, {vector.dtype(), vector.lanes() / 2}, {vector}, which);
}

Value concat(Value low, Value high) {
  require(low.type() == high.type(), "halves differ in type");
  return emit(Opcode::Concat, {low.dtype(), 2 * low.lanes()}, {low, high});
}

Value lane(Value vector, int position) {
  const int lanes = vector.lanes();
  if (lanes == 1) return vector;
  if (!vector.emitter().fits(vector.type())) {
    return lane(half(vector, position / (lanes / 2)), position % (lanes / 2));
  }
  if (vector.dtype() == DType::Bool) {
    return (emit(Opcode::MaskBits, DType::Int32, {vector}) & (1 << position)) != 0;
  }
  const Value moved = pick_lanes({&vector, 1}, [&](int i) { return i == 0 ? position : -1; });
  return emit(Opcode::First, vector.dtype(), {moved});
}

Value shuffle(Value a, Value b, std::span<const int> picks) {
  require(std::ssize(picks) == a.lanes(), "a shuffle changes the number of lanes");
  const Value pair[] = {a, b};
  return pick_lanes(pair, [&](int i) { return picks[i]; });
}

Value packed(PackedOp op, Value a, Value b) {
  require(a.dtype() == DType::Int32 && a.lanes() > 1 && a.type() == b.type(),
          "a packed op needs two Int32 vectors");
  return emit(Opcode::Packed, a.type(), {a, b}, static_cast<int>(op));
}

Value any(Value mask) { return mask.lanes() == 1 ? mask : mask_bits(mask, graph::Op::Or); }
Value all(Value mask) { return mask.lanes() == 1 ? mask : mask_bits(mask, graph::Op::And); }

Value reduce(graph::Op op, Value vector) {
  if (vector.dtype() == DType::Bool && op == graph::Op::Or) return any(vector);
  if (vector.dtype() == DType::Bool && op == graph::Op::And) return all(vector);
  while (vector.lanes() > vector.builder().lanes(DType::Float64)) {
    vector = apply(op, {half(vector, 0), half(vector, 1)});
  }
  for (int distance = vector.lanes() / 2; distance > 0; distance /= 2) {
    vector = apply(op, {vector, pick_lanes({&vector, 1}, [&](int i) { return i ^ distance; })});
  }
  return lane(vector, 0);
}

Value reduce_each(graph::Op op, std::span<const Value> vectors) {
  const int lanes = vectors[0].lanes(), block = block_lanes(vectors[0].type());
  require(std::ssize(vectors) <= lanes, "there are more vectors than lanes");
  std::vector<Value> level(vectors.begin(), vectors.end());
  for (int done = 1; done < lanes; done *= 2) {
    const int unit = done < block ? 1 : block, group = done < block ? block : lanes;
    for (size_t i = 0; i < level.size(); i += 2) {
      const Value a = level[i], b = level[std::min(i + 1, level.size() - 1)];
      level[i / 2] = apply(op, {unzip(a, b, unit, group, 0), unzip(a, b, unit, group, 1)});
    }
    level.resize((level.size() + 1) / 2);
  }
  return level[0];
}

void transpose(std::span<Value> rows) {
  const int lanes = rows[0].lanes(), block = block_lanes(rows[0].type());
  require(std::ssize(rows) == lanes, "a transpose is not square");
  for (int first = 0; first < lanes; first += block) transpose_units(&rows[first], 1, 1, block);
  for (int first = 0; first < block; ++first) transpose_units(&rows[first], block, block, lanes);
}

// An even number of columns is halved first, which takes n log n shuffles where picking takes n^2.
std::vector<Value> deinterleave(std::span<const Value> packed) {
  const int count = static_cast<int>(packed.size());
  std::vector<Value> columns(count);
  if (count % 2 != 0) {
    for (int c = 0; c < count; ++c)
      columns[c] = pick_lanes(packed, [&](int i) { return i * count + c; });
    return columns;
  }
  for (int odd = 0; odd < 2; ++odd) {
    std::vector<Value> alternate(count / 2);
    for (int j = 0; j < count / 2; ++j) {
      alternate[j] = pick_lanes(packed.subspan(2 * j, 2), [&](int i) { return 2 * i + odd; });
    }
    alternate = deinterleave(alternate);
    for (int j = 0; j < count / 2; ++j) columns[2 * j + odd] = alternate[j];
  }
  return columns;
}

std::vector<Value> interleave(std::span<const Value> columns) {
  const int count = static_cast<int>(columns.size()), lanes = columns[0].lanes();
  std::vector<Value> packed(count);
  const auto weave = [&](std::span<const Value> strands, int part) {
    const int width = static_cast<int>(strands.size());
    return pick_lanes(strands, [&](int i) {
      const int element = part * lanes + i;
      return element % width * lanes + element / width;
    });
  };
  if (count % 2 != 0) {
    for (int j = 0; j < count; ++j) packed[j] = weave(columns, j);
    return packed;
  }
  std::vector<Value> alternate[2];
  for (int c = 0; c < count; ++c) alternate[c % 2].push_back(columns[c]);
  for (std::vector<Value>& strand : alternate) strand = interleave(strand);
  for (int j = 0; j < count; ++j) {
    const Value pair[] = {alternate[0][j / 2], alternate[1][j / 2]};
    packed[j] = weave(pair, j % 2);
  }
  return packed;
}

}  // namespace dy2st::kernels::loop
