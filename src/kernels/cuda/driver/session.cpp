#include "kernels/cuda/driver/session.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>

#include "kernels/cuda/driver/writer.h"
#include "kernels/fusion/allotment.h"

namespace dy2st::kernels::cuda {
namespace {

constexpr int64_t kWordBytes = sizeof(int64_t);

enum class Verdict : uint8_t { Passed, Failed, Again };

class Session {
 public:
  Session(const Driver& driver, const Run& run)
      : driver_(driver),
        shared_(driver.shared),
        run_(run),
        queue_(*run.device, run.host),
        tf32_(shared_.tf32(*run.device)),
        words_(Driver::kBuffers + driver.buffer_count + shared_.sizes.word_count()),
        sizes_(words_.data() + Driver::kBuffers + driver.buffer_count),
        mail_(driver.mail_words + driver.request_words) {
    if (!shared_.sizes.run(run.symbols, sizes_)) throw std::bad_alloc();
  }

  Verdict run() {
    if (queue_.is_being_captured()) return Verdict::Failed;
    set_up();
    for (bool has_called = false;;) {
      start();
      queue_.download(std::as_writable_bytes(std::span(mail_)), words_[Driver::kMail]);
      const int64_t outcome = mail_[Driver::kOutcome];
      if (outcome >= 0) return end(driver_.ends[outcome]), Verdict::Passed;
      if (outcome == driver::kFailed) return Verdict::Failed;
      if (outcome == Driver::kNoMemory) {
        driver_.heap_bytes = 4 * heap_used();
        return has_called ? Verdict::Failed : Verdict::Again;  // Only the host can undo a call.
      }
      const auto call = driver_.calls.find(outcome);
      has_called |= call != driver_.calls.end();
      const bool is_done = call != driver_.calls.end()
                               ? make(call->second)
                               : driver_.blocks.at(outcome)->run(queue_, launching(request()));
      if (!is_done) return Verdict::Failed;
    }
  }

 private:
  std::span<const int64_t> request() const { return std::span(mail_).subspan(driver_.mail_words); }
  Pointer buffer(int position) const { return words_[Driver::kBuffers + position]; }
  int64_t heap_used() const { return mail_[Driver::kHeapTop] - words_[Driver::kHeap]; }

  Routine::Launching launching(std::span<const int64_t> table) const {
    return {shared_.gpu, shared_.modules, table, tf32_, words_[Driver::kRequest]};
  }

  // One copy takes all to the device, from the words to the first outcome.
  void set_up() {
    Extent extent;
    extent.take(std::ssize(words_) * kWordBytes);
    const int64_t scalars = extent.take(std::ssize(driver_.host_parameters) * kWordBytes);
    words_[Driver::kLiteralsOfAll] = extent.take(std::ssize(shared_.literals));
    words_[Driver::kMail] = extent.take(std::ssize(mail_) * kWordBytes);
    std::vector<std::byte> first(words_[Driver::kMail] + kWordBytes);
    std::ranges::copy(shared_.literals, first.begin() + words_[Driver::kLiteralsOfAll]);

    int64_t temporaries = 0;
    for (const Routine& routine : driver_.routines) {
      std::vector<int64_t> table(routine.table_size());
      temporaries = std::max(temporaries, routine.lay_out(sizes_, table));
    }
    words_[Driver::kRequest] =
        words_[Driver::kMail] + static_cast<int64_t>(driver_.mail_words) * kWordBytes;
    words_[Driver::kState] = extent.take(static_cast<int64_t>(driver_.state_words) * kWordBytes);
    words_[Driver::kCells] = extent.take(driver_.cell_bytes);
    words_[Driver::kTemporaries] = extent.take(temporaries);
    // If there is not that much, the next run starts small again.
    const int64_t heap = driver_.heap_bytes;
    if (heap > 0) driver_.heap_bytes = Writer::kLeastHeap;
    words_[Driver::kHeap] = extent.take(heap);
    words_[Driver::kHeapEnd] = extent.size();
    memory_ = queue_.allocate(extent.size());
    driver_.heap_bytes = heap;
    for (int region = 0; region < Driver::kBuffers; ++region) words_[region] += memory_;

    std::transform(run_.buffers, run_.buffers + driver_.buffer_count,
                   words_.begin() + Driver::kBuffers,
                   [](void* buffer) { return std::bit_cast<Pointer>(buffer); });
    int64_t offset = scalars;
    for (const auto& [position, bytes] : driver_.host_parameters) {
      std::memcpy(&first[offset], run_.buffers[position], bytes);
      words_[Driver::kBuffers + position] = memory_ + std::exchange(offset, offset + kWordBytes);
    }
    std::ranges::copy(std::as_bytes(std::span(words_)), first.begin());
    queue_.upload(memory_, first);
  }

  void launch(int kernel, Driver::Start start, Handle stream) const {
    void* parameters[] = {&start};
    launch_kernel(shared_.modules[kernel], 1, 1, 1, kDriverThreads, 1, 1, 0, stream, +parameters,
                  nullptr);
  }

  // As much of it as the libraries need.
  std::vector<int64_t> table_of(const Driver::Block& block) const {
    std::vector<int64_t> table(block.routine->table_size());
    table[kLiterals] = words_[Driver::kLiteralsOfAll] + block.routine->literals;
    table[kArena] = words_[Driver::kTemporaries];
    std::ranges::transform(
        block.buffers, table.begin() + kFirstBuffer, [&](const Driver::Steady& place) {
          return place.buffer ? buffer(*place.buffer) : words_[Driver::kCells] + place.in_cells;
        });
    block.routine->lay_out(sizes_, table);
    return table;
  }

  // while (goes_on) { switch (next_case) { each large block }; the driver, which sets both }
  void fill(Handle graph) const {
    const Handle context = shared_.gpu.context;
    const auto count = static_cast<unsigned>(driver_.cases.size());
    Driver::Start start{memory_};
    create_condition(&start.goes_on, graph, context, 1, kAssignsDefault);
    create_condition(&start.next_case, graph, context, count, kAssignsDefault);
    ConditionalNode loop{
        .condition = start.goes_on, .type = kWhile, .body_count = 1, .context = context};
    ConditionalNode choice{
        .condition = start.next_case, .type = kSwitch, .body_count = count, .context = context};
    Handle node = nullptr;
    add_node(&node, graph, nullptr, nullptr, 0, &loop);
    add_node(&node, loop.bodies[0], nullptr, nullptr, 0, &choice);
    for (unsigned i = 0; i < count; ++i) {
      driver_.cases[i].routine->add_to_graph(choice.bodies[i],
                                             launching(table_of(driver_.cases[i])));
    }
    capture(shared_.gpu, loop.bodies[0], {&node, 1},
            [&](Handle stream) { launch(*driver_.kernel_in_graph, start, stream); });
  }

  void start() {
    if (driver_.kernel_in_graph) {
      if (key_.empty()) {
        key_ = {memory_, tf32_.in_matmul, tf32_.in_convolution};
        for (const Driver::Block& block : driver_.cases)
          block.routine->add_library_words(table_of(block), key_);
      }
      const std::lock_guard lock(shared_.gpu.mutex);
      if (driver_.graphs.launch(key_, 1, queue_.stream, [&](Handle graph) { fill(graph); })) return;
    }
    launch(driver_.kernel, {memory_}, queue_.stream);
  }

  // The request's values, on the side on which each is wanted. Scalars have come with the mail.
  std::vector<const void*> fetch(std::span<const Driver::Output> wanted) {
    std::vector<const void*> values;
    downloads_.clear();
    for (size_t i = 0; i < wanted.size(); ++i) {
      const Pointer place = request()[2 * i];
      const int64_t in_mail = (place - words_[Driver::kMail]) / kWordBytes;
      if (!wanted[i].is_for_host) {
        values.push_back(std::bit_cast<const void*>(place));
      } else if (place >= words_[Driver::kMail] && in_mail < std::ssize(mail_)) {
        values.push_back(&mail_[in_mail]);
      } else {
        std::vector<std::byte>& copy = downloads_.emplace_back(request()[2 * i + 1]);
        queue_.download(copy, place);
        values.push_back(copy.data());
      }
    }
    return values;
  }

  bool make(const Driver::Call& call) {
    if (!run_.host->call(call.number, fetch(call.operands))) return false;
    for (const auto& [position, place] : call.results) {
      const void* const result = run_.host->result(call.number, position);
      queue_.upload(words_[Driver::kMail] + static_cast<int64_t>(place) * kWordBytes,
                    std::as_bytes(std::span(&result, 1)));
    }
    return true;
  }

  // Copies each value that lies in a buffer which is about to get another.
  void protect(const Driver::End& end, std::vector<const void*>& values) {
    std::map<const void*, int64_t> replaced;
    for (size_t i = 0; i < values.size(); ++i) {
      const Driver::Output& output = end.outputs[i];
      if (!output.buffer || output.is_for_host || sizes_[output.bytes] == 0) continue;
      const void* const target = run_.buffers[*output.buffer];
      if (target != values[i]) replaced[target] = sizes_[output.bytes];
    }
    for (const void*& value : values) {
      const auto found = replaced.find(value);
      if (found == replaced.end()) continue;
      const Pointer copy = queue_.allocate(found->second);
      queue_.copy(copy, std::bit_cast<Pointer>(value), found->second);
      value = std::bit_cast<const void*>(copy);
    }
  }

  void end(const Driver::End& end) {
    const int64_t heap = driver_.heap_bytes;
    if (heap > Writer::kLeastHeap && heap_used() < heap / 16)
      driver_.heap_bytes = std::max(heap / 2, Writer::kLeastHeap);
    std::vector<const void*> values = fetch(end.outputs), handed;
    handed.reserve(values.size());
    protect(end, values);
    for (size_t i = 0; i < values.size(); ++i) {
      const auto& [is_for_host, target, bytes] = end.outputs[i];
      if (!target) {
        handed.push_back(values[i]);
      } else if (is_for_host) {
        std::memcpy(run_.buffers[*target], values[i], sizes_[bytes]);
      } else {
        queue_.copy(buffer(*target), std::bit_cast<Pointer>(values[i]), sizes_[bytes]);
      }
    }
    if (!handed.empty() || end.exit != Host::kEnd) run_.host->receive(end.exit, handed);
  }

  const Driver& driver_;
  const Shared& shared_;
  const Run& run_;
  Queue queue_;
  const Tf32 tf32_;
  std::vector<int64_t> words_;
  int64_t* const sizes_;  // Among those.
  std::vector<int64_t> mail_;
  Pointer memory_ = 0;
  Replays::Key key_;
  std::vector<std::vector<std::byte>> downloads_;
};

}  // namespace

bool run_driver(const Driver& driver, const Run& run) {
  Verdict verdict = Verdict::Again;
  while (verdict == Verdict::Again) verdict = Session(driver, run).run();
  return verdict == Verdict::Passed;
}

}  // namespace dy2st::kernels::cuda
