// Keeps mirrors equal to the memory that they stand for. What this adds for a storage that is never
// used again is dead, and costs nothing at run time.
#include <algorithm>
#include <array>

#include "frameworks/formulas/indexing.h"
#include "frameworks/memory.h"

namespace dy2st::frameworks {
namespace {

using graph::Op;

bool intersect(const Sites& a, const Sites& b) {
  return std::ranges::any_of(a, [&](StorageId id) { return std::ranges::binary_search(b, id); });
}

Layout block(const Shape& shape, Size offset = 0) {
  return {shape, graph::row_major_strides(shape), offset};
}

Value any(Value flags) {
  if (flags.rank() == 0) return flags;
  return reshape(reduce(Op::Sum, cast(flags, DType::Int64), Axes{0}), {}) > 0;
}

// Gives a scalar, or a vector with an element for each row, the rank of a storage.
Value along_rows(Value x, const Shape& shape) {
  return formulas::with_unit_axes(x, 0, shape.size() - x.rank());
}

}  // namespace

void Memory::repeat_write(StorageId written) {
  std::erase_if(mirrors_, [&](StorageId id) { return is_abandoned(flow, at(id).scope); });
  if (!at(written).mirror) return repeat_on_aliases(written, written);

  const Mirror& mirror = *at(written).mirror;
  if (!mirror.sites.empty()) {
    run_if(flow, equals(mirror.way, 0), [&] { repeat_on_aliases(written, written); });
  }
  for (size_t way = 1; way <= mirror.bases.size(); ++way) {
    const StorageId base = mirror.bases[way - 1];
    if (surely(graph::element_count(at(written).shape) > graph::element_count(at(base).shape))) {
      continue;
    }
    run_if(flow, equals(mirror.way, static_cast<int64_t>(way)), [&] {
      const Layout part = block(at(written).shape, as_size(mirror.offset, 0, 0));
      set(base, write_strided(held(base), part, held(written)), version(written));
      repeat_on_aliases(base, written);
    });
  }
}

// `root` is all of some memory, and has changed. `written` is up to date already.
void Memory::repeat_on_aliases(StorageId root, StorageId written) {
  const Sites sites = sites_of(root);
  std::vector<StorageId> changed;
  for (const StorageId id : sites) {
    if (id != kEarlierTrip && id != root) changed.push_back(id);
  }
  for (const StorageId id : mirrors_) {
    if (id != root && intersect(sites, at(id).mirror->sites)) changed.push_back(id);
  }
  for (const StorageId id : changed) copy_if_same(root, id);
  changed.push_back(root);

  for (const StorageId id : mirrors_) {
    const std::vector<StorageId>& bases = at(id).mirror->bases;
    for (size_t way = 1; id != written && way <= bases.size(); ++way) {
      if (std::ranges::count(changed, bases[way - 1]) > 0) refresh(id, way);
    }
  }
}

void Memory::copy_if_same(StorageId from, StorageId to) {
  const bool is_series = at(to).mirror && at(to).mirror->is_series;
  const Shape shape(at(to).shape.begin() + (is_series ? 1 : 0), at(to).shape.end());
  if (at(from).dtype != at(to).dtype ||
      surely(graph::element_count(shape) != graph::element_count(at(from).shape))) {
    return;
  }
  run_if(flow, has_run(flow, at(to).scope), [&] {
    const Value is_same = apply(Op::Eq, root_of(to), root_of(from));
    run_if(flow, any(is_same),
           [&] { set_where(to, is_same, read_strided(held(from), block(shape)), version(from)); });
  });
}

// Reads the mirror afresh from one of its bases, wherever it is a part of that.
void Memory::refresh(StorageId id, size_t way) {
  const Mirror& mirror = *at(id).mirror;
  const StorageId base = mirror.bases[way - 1];
  const Shape &shape = at(id).shape, strides = graph::row_major_strides(shape);
  run_if(flow, has_run(flow, at(id).scope), [&] {
    const Value is_part = equals(mirror.way, static_cast<int64_t>(way));
    run_if(flow, any(is_part), [&] {
      Value position = broadcast_to(along_rows(mirror.offset, shape), shape);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        Size stride = strides[axis];
        if (axis == 0 && mirror.is_series) {
          const bool has_rows = at(base).mirror && at(base).mirror->is_series;
          stride = has_rows ? graph::row_major_strides(at(base).shape)[0] : 0;
        }
        position = position + iota(graph(), shape, axis) * as_value(graph(), stride);
      }
      const Value flat = reshape(held(base), {graph::element_count(at(base).shape)});
      set_where(id, is_part, gather(flat, std::array{position}), version(base));
    });
  });
}

// A condition that is a scalar is known to hold.
void Memory::set_where(StorageId id, Value condition, Value contents, Value version) {
  if (condition.rank() == 0) return set(id, contents, version);
  set(id, where(along_rows(condition, at(id).shape), contents, held(id)),
      where(condition, version, this->version(id)));
}

bool Memory::is_mirrored(StorageId id) {
  return at(id).mirror || std::ranges::any_of(mirrors_, [&](StorageId mirror) {
           return !is_abandoned(flow, at(mirror).scope) &&
                  std::ranges::binary_search(all_sites_of(mirror), id);
         });
}

Sites Memory::all_sites_of(StorageId id) {
  Sites sites = sites_of(id);
  if (!at(id).mirror) return sites;
  for (const StorageId base : at(id).mirror->bases) sites = united(sites, sites_of(base));
  return sites;
}

// The tag of the owner of the memory that a storage is, or is a part of.
Value Memory::memory_of(StorageId id) {
  Value root = root_of(id);
  const std::optional<Mirror>& mirror = at(id).mirror;
  for (int64_t way = 1; mirror && way <= std::ssize(mirror->bases); ++way) {
    root = cond(equals(mirror->way, way), root_of(mirror->bases[way - 1]), root);
  }
  return root;
}

void Memory::keep_apart(const Array& a, const Array& b, bool may_coincide) {
  if (mirrors_.empty() || at(a.storage).dtype != at(b.storage).dtype ||
      !intersect(all_sites_of(a.storage), all_sites_of(b.storage))) {
    return;
  }
  const Value is_elsewhere = apply(Op::Ne, memory_of(a.storage), memory_of(b.storage));
  if (a.dtype != at(a.storage).dtype || b.dtype != a.dtype) return check(is_elsewhere);
  const auto start = [&](const Array& array) {
    const Value offset = as_value(graph(), array.layout.offset);
    return at(array.storage).mirror ? offset + at(array.storage).mirror->offset : offset;
  };
  const Value distance = start(a) - start(b);
  Value is_fine = is_elsewhere | (distance >= as_value(graph(), span_of(b.layout))) |
                  (-distance >= as_value(graph(), span_of(a.layout)));
  if (may_coincide && surely_equal(a.shape(), b.shape()) &&
      surely_equal(a.layout.strides, b.layout.strides)) {
    is_fine = is_fine | equals(distance, 0);
  }
  check(is_fine);
}

}  // namespace dy2st::frameworks
