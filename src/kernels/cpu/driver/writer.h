// A driver whose cells lie in a frame, and that calls its Session.
#pragma once

#include "kernels/cpu/driver/driver.h"
#include "kernels/driver/writer.h"

namespace dy2st::kernels::cpu {

class Writer final : public driver::Writer {
 public:
  Writer(Driver& driver, const flow::Script& script, const loop::Machine& machine);

  Driver& driver() const { return driver_; }
  Driver::Buffer buffer_of(int position, NodeId id);

  // Memory in the frame, for the whole run.
  size_t reserve(size_t bytes, size_t alignment = sizeof(int64_t));
  Value in_frame(size_t offset) { return b_.parameter(0) + offset; }
  size_t store_words(std::span<const Value> words);

  // Calls one of Session's functions. If it fails, so does the run.
  void ask(const void* function, Value first, Value second, Value third = {});

  Value buffer(int64_t position) override;
  Value spare_word() override { return in_frame(reserve(sizeof(int64_t))); }
  void store(const loop::Address& address, Value value) override { b_.store(address, value); }

  Value first_memory(int cell) override;
  Value get(int cell, driver::Field field) override;
  void set(int cell, driver::Field field, Value value) override;
  void claim(int cell, Value kept, Value bytes) override;
  void claim_to_change(int cell, Value bytes, size_t item_bytes,
                       std::span<const graph::Layout> changes) override;

  void call(NodeId call, std::span<const Value> operands) override;
  Value result(NodeId result) override;

 private:
  Value entry_size(Size size) override;
  Value next_poll() override;
  Value address_of(int cell) { return in_frame(cell * sizeof(Cell)); }

  Driver& driver_;
};

}  // namespace dy2st::kernels::cpu
