#include "kernels/cpu/driver/session.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include "kernels/cpu/float_flags.h"

namespace dy2st::kernels::cpu {
namespace {

constexpr int64_t kLeastCapacity = 1024;
constexpr int64_t kCopiedBytesPerCycle = 16;
constexpr double kShortBlockCycles = 300000;
constexpr auto kPollPeriod = std::chrono::milliseconds(1);

}  // namespace

Session::Session(const Driver& driver, const Run& run)
    : driver_(driver), run_(run), sizes_(loan_.take<int64_t>(driver.sizes.word_count())) {
  if (!driver.sizes.run(run.symbols, sizes_)) throw std::bad_alloc();
  const size_t count = driver.changeable_inputs.size();
  logs_ = {loan_.take<UndoLog>(count), count};
  for (size_t i = 0; i < count; ++i) {
    std::construct_at(&logs_[i], memory_of(driver.changeable_inputs[i]));
  }
}

std::span<std::byte> Session::memory_of(const Driver::Buffer& buffer) const {
  return {static_cast<std::byte*>(run_.buffers[buffer.position]),
          static_cast<size_t>(sizes_[buffer.bytes])};
}

// No exception may unwind through generated code.
template <typename Action>
int64_t Session::attempt(const Action& action) noexcept {
  try {
    return action();
  } catch (...) {
    error_ = std::current_exception();
    return Driver::kFailed;
  }
}

template <typename Question>
bool Session::ask_host(const Question& question, bool otherwise) const {
  if (driver_.is_watched && float_flags::are_raised()) return otherwise;
  const bool answer = question(*run_.host);
  if (driver_.is_watched) float_flags::clear();
  return answer;
}

bool Session::run() {
  std::byte* const frame = loan_.take(driver_.frame_bytes);
  auto* cell = reinterpret_cast<Cell*>(frame);
  for (const auto& [offset, bytes, buffer] : driver_.cells) {
    const std::span own = buffer ? memory_of(*buffer) : std::span(frame + offset, bytes);
    std::construct_at(cell++, Cell{own.data(), own.data(), std::ssize(own), std::ssize(own)});
  }

  if (driver_.is_watched) float_flags::clear();
  const int64_t reached = driver_.code.as<Driver::Function>()(frame, this, run_.buffers, sizes_);
  if (!(driver_.is_watched && float_flags::report(run_)) && reached != Driver::kFailed) {
    const Driver::End& end = driver_.ends[reached];
    auto** const sources = reinterpret_cast<const void**>(frame + end.sources);
    if (attempt([&] { return protect_sources(end, sources), 0; }) != Driver::kFailed) {
      write_outputs(end, sources);
      return true;
    }
  }
  for (const UndoLog& log : logs_) log.restore();
  if (error_) std::rethrow_exception(error_);
  return false;
}

// Copies each value that lies in a buffer which is about to get another.
void Session::protect_sources(const Driver::End& end, const void** sources) const {
  using Bytes = std::span<std::byte>;
  const auto start_of = [](Bytes bytes) -> const void* { return bytes.data(); };
  thread_local std::vector<Bytes> replaced;
  replaced.clear();
  for (size_t i = 0; i < end.outputs.size(); ++i) {
    if (!end.outputs[i].may_hold_others) continue;
    const Bytes input = memory_of(*end.outputs[i].buffer);
    if (sources[i] != input.data() && !input.empty()) replaced.push_back(input);
  }
  std::ranges::sort(replaced, {}, start_of);
  for (size_t i = 0; i < end.outputs.size() && !replaced.empty(); ++i) {
    if (!end.outputs[i].may_be_held) continue;
    const auto input = std::ranges::lower_bound(replaced, sources[i], {}, start_of);
    if (input == replaced.end() || input->data() != sources[i]) continue;
    sources[i] = std::memcpy(loan_.take(input->size()), input->data(), input->size());
  }
}

void Session::write_outputs(const Driver::End& end, const void** sources) const {
  size_t handed = 0;
  for (size_t i = 0; i < end.outputs.size(); ++i) {
    if (!end.outputs[i].buffer) {
      sources[handed++] = sources[i];
      continue;
    }
    const std::span<std::byte> memory = memory_of(*end.outputs[i].buffer);
    if (memory.data() != sources[i] && !memory.empty()) {
      std::memcpy(memory.data(), sources[i], memory.size());
    }
  }
  if (handed > 0 || end.exit != Host::kEnd) run_.host->receive(end.exit, {sources, handed});
}

int64_t Session::launch(Session* session, int64_t block, void* const* arguments) noexcept {
  return session->attempt([&] {
    const auto& [routine, buffer_count] = session->driver_.blocks[block];
    const auto* const words = reinterpret_cast<const int64_t*>(arguments + buffer_count);
    double cycles = 0;
    const int threads = session->run_.threads;
    const double alone_below = session->trial_.wants_one_thread() ? kShortBlockCycles : 0;
    const bool has_passed = routine.run({arguments, words, threads, &cycles, alone_below});
    if (threads > 1 && routine.may_use_threads && cycles >= routine.least_shared_cycles &&
        cycles < kShortBlockCycles) {
      session->trial_.count(cycles, team::now());
    }
    return has_passed ? static_cast<int64_t>(std::clamp<double>(cycles, 0, 2 * kPollCycles))
                      : Driver::kFailed;
  });
}

// A call may take any time, so the next Poll looks at the clock.
int64_t Session::call(Session* session, int64_t number, const void* const* operands,
                      int64_t count) noexcept {
  const auto make = [&](Host& host) { return host.call(number, std::span(operands, count)); };
  return session->ask_host(make, false) ? kPollCycles + 1 : Driver::kFailed;
}

const void* Session::result(Session* session, int64_t number, int64_t position) noexcept {
  return session->run_.host->result(number, position);
}

int64_t Session::claim(Session* session, Cell* cell, int64_t kept, int64_t bytes) noexcept {
  return session->attempt([&] {
    if (bytes > cell->capacity) {
      const int64_t capacity =
          std::clamp(std::max(bytes, 2 * cell->capacity), kLeastCapacity, kTooManyBytes);
      cell->own = session->loan_.take(capacity);
      cell->capacity = capacity;
    }
    if (kept > 0 && cell->data != cell->own) std::memcpy(cell->own, cell->data, kept);
    cell->data = cell->own;
    return kept / kCopiedBytesPerCycle;
  });
}

int64_t Session::claim_to_change(Session* session, Cell* cell, int64_t bytes,
                                 const int64_t* changes) noexcept {
  const auto log = std::ranges::find_if(session->logs_, [&](const UndoLog& candidate) {
    return candidate.input().data() == cell->data && std::ssize(candidate.input()) == bytes;
  });
  if (log == session->logs_.end()) return claim(session, cell, bytes, bytes);
  return session->attempt([&] {
    const int64_t* next = changes + 2;
    for (int64_t n = 0; n < changes[1]; ++n, next += 2 + 2 * next[1]) {
      const std::span axes(reinterpret_cast<const UndoLog::Axis*>(next + 2), next[1]);
      log->save(next[0], axes, changes[0], session->loan_);
    }
    if (log->has_all()) cell->saved = cell->data;
    return 0;
  });
}

// A wish for a pause is remembered, because the loop that learns of it may be ending anyway.
int64_t Session::poll(Session* session) noexcept {
  if (session->is_pausing_) return -1;
  const auto now = std::chrono::steady_clock::now();
  if (now < session->next_poll_) return kPollCycles;
  session->is_pausing_ = session->next_poll_ && session->run_.host != nullptr &&
                         session->ask_host([](Host& host) { return host.should_pause(); }, true);
  session->next_poll_ = std::chrono::steady_clock::now() + kPollPeriod;
  return session->is_pausing_ ? -1 : kPollCycles;
}

}  // namespace dy2st::kernels::cpu
