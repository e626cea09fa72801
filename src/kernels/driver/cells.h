// Writes the code that finds a driver's tensors, gives them memory, and passes it between them.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/driver/writer.h"

namespace dy2st::kernels::driver {

class Cells {
 public:
  using NodeId = graph::NodeId;
  using Size = graph::Size;
  using Value = loop::Value;

  explicit Cells(Writer& writer);

  // Where the value can be read. A scalar is put in memory for the purpose.
  Value pointer(NodeId id);
  Value element(NodeId id, Value position);  // Zero if it has no such element.
  Value first_element(NodeId id);
  Value readable_bytes(NodeId id);

  // Gives a value its own memory, and returns where. For an Append, `kept` bytes stay as they are.
  Value make_room(NodeId id, std::optional<Size> kept = {});
  Value make_changeable(NodeId id, std::span<const graph::Layout> changes);

  void point_to(NodeId id, Value data, Value bytes, bool copies);
  void transfer(const flow::Transfer& transfer);       // To a cell.
  bool is_free(const flow::Transfer& transfer) const;  // Whether that takes no code.

  // Around a loop, reads the pointers of its steady values once. `hold` returns the cells.
  std::vector<int> hold(std::span<const flow::LoopFacts::Steady> values);
  void release(std::span<const int> cells);

 private:
  struct Held {
    Value data;
    std::optional<loop::Variable> is_logged;  // Whether a write has to go to the undo log first.
  };

  const flow::Place& place(NodeId id) const { return script_.places[index(id)]; }
  bool is_fixed(NodeId id) const { return script_.cells[place(id).index].bytes.has_value(); }
  Value get(NodeId id, Field field) { return writer_.get(place(id).index, field); }
  void set(NodeId id, Field field, Value value) { writer_.set(place(id).index, field, value); }
  void claim(NodeId id, Value kept, Value bytes) { writer_.claim(place(id).index, kept, bytes); }

  Value is_borrowed(NodeId id);
  Value is_unsaved(NodeId id);
  bool may_hold_input(NodeId id) const;
  void claim_to_change(NodeId id, Value bytes, std::span<const graph::Layout> changes);

  Writer& writer_;
  const flow::Script& script_;
  const flow::Outline& outline_;
  loop::Builder& b_;
  std::vector<Held> held_;  // By cell. One that never points elsewhere is held all the time.
};

}  // namespace dy2st::kernels::driver
