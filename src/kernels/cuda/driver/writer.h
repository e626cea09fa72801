// A driver whose cells lie in each thread's registers, and grow in a heap.
#pragma once

#include <array>

#include "kernels/cuda/driver/driver.h"
#include "kernels/cuda/plan.h"
#include "kernels/driver/writer.h"

namespace dy2st::kernels::cuda {

class Writer final : public driver::Writer {
 public:
  static constexpr int64_t kLeastHeap = 1 << 20;

  Writer(Driver& driver, const flow::Script& script, const Residence& residence);

  Driver& driver() const { return driver_; }
  const Residence& residence() const { return residence_; }
  std::optional<Driver::Steady> steady_place(NodeId id) const;

  Value start_of(Driver::Word region);
  void barrier();
  void request(std::span<const Value> words);
  void suspend_for(int64_t outcome);
  int64_t next_outcome_for_host() { return Driver::kFirstForHost - for_host_++; }
  void report_heap();
  Value temporaries(Value bytes);  // For a block whose need only the running code knows.

  Value buffer(int64_t position) override;
  Value spare_word() override;
  void store(const loop::Address& address, Value value) override;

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
  Value next_poll() override { return b_.int64(-1); }
  Value is_leader();
  void add_cell(Value memory, Value bytes);

  Driver& driver_;
  const Residence& residence_;
  loop::Variable heap_top_;
  std::vector<int64_t> offsets_;                       // By cell, in Driver::kCells.
  std::vector<std::array<loop::Variable, 4>> fields_;  // By cell. The last is for temporaries.
  std::map<std::pair<NodeId, int64_t>, size_t> result_words_;  // By Call and position.
  int64_t for_host_ = 0;
};

}  // namespace dy2st::kernels::cuda
