#include "kernels/cuda/straight_plan.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <new>

#include "kernels/cuda/adapt.h"
#include "kernels/cuda/assemble.h"
#include "kernels/cuda/phases.h"
#include "kernels/fusion/allotment.h"
#include "kernels/fusion/fuse.h"

namespace dy2st::kernels::cuda {
namespace {

using Place = Phases::Place;

// Its sizes are words of the Evaluator.
struct Agenda {
  struct Delivery {
    Place from;
    size_t bytes;
    bool is_for_host;
    std::optional<size_t> buffer;
  };

  struct Phase {
    Routine routine;
    std::vector<Place> buffers;
    size_t call;
    std::vector<Delivery> deliveries;
    std::vector<size_t> results;
  };

  explicit Agenda(Gpu& gpu) : shared(gpu) {}

  Shared shared;
  std::unique_ptr<Plan> host;  // May be null.
  size_t parameter_count = 0;
  std::vector<size_t> computed, stored;  // Their bytes.
  bool uploads = false;                  // Whether the device reads any of the first.
  std::vector<Phases::Result> results;
  std::deque<Phase> phases;
};

class Session {
 public:
  Session(const Agenda& agenda, const Run& run)
      : agenda_(agenda),
        shared_(agenda.shared),
        run_(run),
        queue_(*run.device, run.host),
        sizes_(shared_.sizes.word_count()),
        results_(agenda.results.size()) {
    if (!shared_.sizes.run(run.symbols, sizes_.data())) throw std::bad_alloc();
  }

  bool run() {
    if (queue_.is_being_captured() || !compute_on_host()) return false;
    allocate();
    const Tf32 tf32 = shared_.tf32(queue_.device);
    for (const Agenda::Phase& phase : agenda_.phases) {
      const std::vector<int64_t> table = table_of(phase);
      if (!phase.routine.run(queue_, {shared_.gpu, shared_.modules, table, tf32})) return false;
      const std::vector<const void*> handed = deliver(phase);
      if (&phase == &agenda_.phases.back()) {
        if (!handed.empty()) run_.host->receive(Host::kEnd, handed);
        break;
      }
      if (!run_.host->call(phase.call, handed)) return false;
      for (const size_t i : phase.results) {
        results_[i] =
            std::bit_cast<Pointer>(run_.host->result(phase.call, agenda_.results[i].position));
      }
    }
    return true;
  }

 private:
  // The host's outputs follow the literals, so that one copy takes both to the device. The host's
  // memory is all taken here, since nothing may fail once a parameter has been written.
  bool compute_on_host() {
    size_t end = fusion::aligned(shared_.literals.size());
    const auto take = [&](size_t word) {
      if (sizes_[word] >= fusion::kTooManyBytes) throw std::bad_alloc();
      return std::exchange(end, end + (sizes_[word] + 7) / 8 * 8);
    };
    for (const size_t bytes : agenda_.computed) computed_.push_back(take(bytes));
    uploaded_bytes_ = agenda_.uploads ? end : shared_.literals.size();
    next_download_ = end;
    for (const Agenda::Phase& phase : agenda_.phases) {
      for (const Agenda::Delivery& delivery : phase.deliveries) {
        if (delivery.is_for_host && delivery.from.kind != Place::Kind::Computed)
          take(delivery.bytes);
      }
    }
    on_host_.resize(end);
    std::ranges::copy(shared_.literals, on_host_.begin());
    if (!agenda_.host) return true;
    std::vector buffers(run_.buffers, run_.buffers + agenda_.parameter_count);
    for (const size_t offset : computed_) buffers.push_back(on_host_.data() + offset);
    return agenda_.host->run({buffers.data(), 1, run_.symbols});
  }

  void allocate() {
    Extent extent;
    extent.take(static_cast<int64_t>(uploaded_bytes_));
    for (const size_t bytes : agenda_.stored) stored_.push_back(extent.take(sizes_[bytes]));
    int64_t temporaries = 0;
    bool has_flag = false;
    for (const Agenda::Phase& phase : agenda_.phases) {
      std::vector<int64_t> table(phase.routine.table_size());
      temporaries = std::max(temporaries, phase.routine.lay_out(sizes_.data(), table));
      has_flag |= phase.routine.sets_flag;
    }
    flag_ = extent.take(has_flag ? sizeof(int32_t) : 0);
    arena_ = extent.take(temporaries);
    memory_ = queue_.allocate(extent.size());
    queue_.upload(memory_, std::span(on_host_).first(uploaded_bytes_));
  }

  Pointer on_device(const Place& place) const {
    switch (place.kind) {
      case Place::Kind::Buffer: return std::bit_cast<Pointer>(run_.buffers[place.index]);
      case Place::Kind::Stored: return memory_ + stored_[place.index];
      case Place::Kind::Result: return results_[place.index];
      default: return memory_ + static_cast<int64_t>(computed_[place.index]);
    }
  }

  std::vector<int64_t> table_of(const Agenda::Phase& phase) const {
    std::vector<int64_t> table(phase.routine.table_size());
    table[kLiterals] = memory_ + phase.routine.literals;
    table[kArena] = memory_ + arena_;
    table[kFlag] = memory_ + flag_;
    std::ranges::transform(phase.buffers, table.begin() + kFirstBuffer,
                           [&](const Place& place) { return on_device(place); });
    phase.routine.lay_out(sizes_.data(), table);
    return table;
  }

  // Returns those that are handed over.
  std::vector<const void*> deliver(const Agenda::Phase& phase) {
    std::vector<const void*> handed;
    for (const auto& [from, word, is_for_host, buffer] : phase.deliveries) {
      const auto bytes = static_cast<size_t>(sizes_[word]);
      const void* value = nullptr;
      if (!is_for_host) {
        value = std::bit_cast<const void*>(on_device(from));
      } else if (from.kind == Place::Kind::Computed) {
        value = on_host_.data() + computed_[from.index];
      } else {
        const std::span copy = std::span(on_host_).subspan(next_download_, bytes);
        next_download_ += (bytes + 7) / 8 * 8;
        queue_.download(copy, on_device(from));
        value = copy.data();
      }
      if (buffer) {
        std::memcpy(run_.buffers[*buffer], value, bytes);
      } else {
        handed.push_back(value);
      }
    }
    return handed;
  }

  const Agenda& agenda_;
  const Shared& shared_;
  const Run& run_;
  Queue queue_;
  std::vector<int64_t> sizes_;
  std::vector<Pointer> results_;

  std::vector<std::byte> on_host_;
  std::vector<size_t> computed_;  // Offsets in that, as are the next two.
  size_t uploaded_bytes_ = 0, next_download_ = 0;

  Pointer memory_ = 0;
  std::vector<int64_t> stored_;  // Offsets in that, as are the next two.
  int64_t flag_ = 0, arena_ = 0;
};

class StraightPlan final : public Plan {
 public:
  StraightPlan(const Phases& divided, Gpu& gpu, Isa host_isa) : agenda_(gpu) {
    graph::Evaluator& sizes = agenda_.shared.sizes;
    const graph::Graph& host = divided.host;
    agenda_.parameter_count = host.parameters.size();
    if (host.size() > host.parameters.size() || !host.outputs.empty()) {
      agenda_.host = kernels::compile(host, host_isa);
      for (const std::string& line : agenda_.host->describe())
        description_.push_back("host " + line);
    }
    for (const graph::Output& output : host.outputs) {
      agenda_.computed.push_back(
          sizes.add(element_count(host.shape(output.node)) * item_size(host.dtype(output.node))));
    }
    for (const graph::Size bytes : divided.stored) agenda_.stored.push_back(sizes.add(bytes));
    agenda_.results = divided.results;

    Assembler assembler(agenda_.shared);
    const auto way =
        divided.only_checks_indices ? Assembler::Way::Trapping : Assembler::Way::Waiting;
    for (const Phases::Phase& phase : divided.phases) {
      fusion::Program program = fusion::fuse(phase.graph, fusion::Processor::Gpu);
      adapt_to_libraries(program);
      for (const fusion::Step& step : program.steps) description_.push_back(summarize(step));
      if (&phase != &divided.phases.back())
        description_.push_back("call " + std::to_string(phase.call));
      Agenda::Phase& made = agenda_.phases.emplace_back(Agenda::Phase{
          assembler.assemble(program, way), phase.buffers, phase.call, {}, phase.results});
      for (const auto& [from, bytes, is_for_host, buffer] : phase.deliveries) {
        made.deliveries.push_back({from, sizes.add(bytes), is_for_host, buffer});
      }
      agenda_.uploads |= std::ranges::count(phase.buffers, Place::Kind::Uploaded, &Place::kind) > 0;
    }
    agenda_.shared.modules.load();
  }

  bool run(const Run& run) const override { return Session(agenda_, run).run(); }
  bool is_short(const int64_t* /*symbols*/) const override { return true; }
  std::vector<std::string> describe() const override { return description_; }

 private:
  Agenda agenda_;
  std::vector<std::string> description_;
};

}  // namespace

std::unique_ptr<Plan> make_straight_plan(const graph::Graph& graph, const Residence& residence,
                                         Gpu& gpu, Isa host_isa) {
  return std::make_unique<StraightPlan>(divide(graph, residence), gpu, host_isa);
}

}  // namespace dy2st::kernels::cuda
