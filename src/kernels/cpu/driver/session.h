// One run of a driver, and what its code calls for the work that it does not do itself.
#pragma once

#include <chrono>
#include <exception>
#include <optional>
#include <span>

#include "kernels/cpu/driver/driver.h"
#include "kernels/cpu/driver/undo_log.h"
#include "kernels/plan.h"

namespace dy2st::kernels::cpu {

class Session {
 public:
  // The estimated cycles between two looks at the clock.
  static constexpr int64_t kPollCycles = 100000;

  Session(const Driver& driver, const Run& run);

  bool run();  // As Plan::run.

  // These four return an estimate of their cycles, or Driver::kFailed.

  static int64_t launch(Session* session, int64_t block, void* const* arguments) noexcept;

  static int64_t call(Session* session, int64_t number, const void* const* operands,
                      int64_t count) noexcept;

  // Makes the cell's value lie in its own memory, with room for `bytes`, of which `kept` are kept.
  static int64_t claim(Session* session, Cell* cell, int64_t kept, int64_t bytes) noexcept;

  // Gets a borrowed value ready for Updates. `changes` has the bytes of an element and the number
  // of Updates, and then for each its offset, its rank and its UndoLog::Axis records.
  static int64_t claim_to_change(Session* session, Cell* cell, int64_t bytes,
                                 const int64_t* changes) noexcept;

  static const void* result(Session* session, int64_t number, int64_t position) noexcept;

  // Returns the cycles until it is to be called again, or -1 if the host wants a pause.
  static int64_t poll(Session* session) noexcept;

 private:
  template <typename Action>
  int64_t attempt(const Action& action) noexcept;

  // Gives `otherwise` instead if the run has raised flags. Those that the host raises do not count.
  template <typename Question>
  bool ask_host(const Question& question, bool otherwise) const;

  std::span<std::byte> memory_of(const Driver::Buffer& buffer) const;
  void protect_sources(const Driver::End& end, const void** sources) const;
  void write_outputs(const Driver::End& end, const void** sources) const;

  const Driver& driver_;
  const Run& run_;
  const Arena::Loan loan_;
  int64_t* sizes_;
  std::span<UndoLog> logs_;
  std::exception_ptr error_;
  ThreadTrial trial_{driver_.findings};

  std::optional<std::chrono::steady_clock::time_point> next_poll_;
  bool is_pausing_ = false;
};

}  // namespace dy2st::kernels::cpu
