// A GPU, as a plan uses it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "kernels/cuda/api.h"
#include "kernels/plan.h"

namespace dy2st::kernels::cuda {

// What a run needs of the framework that owns the tensors. It is used on the calling thread.
class Device {
 public:
  virtual int ordinal() const = 0;
  virtual Handle stream() = 0;

  // Aligned to 256 bytes. Once it is released, only later work on the stream may get it.
  virtual Pointer allocate(size_t bytes) = 0;  // Throws std::bad_alloc.
  virtual void release(Pointer memory) noexcept = 0;

  virtual bool allows_tf32(bool in_convolution) = 0;

 protected:
  ~Device() = default;
};

// Queues a library's work. libraries.h describes the words.
using Method = std::function<void(std::span<const int64_t> words, Handle stream)>;

using Owned = std::unique_ptr<void, int (*)(Handle)>;

// Gives the result of a function that creates something, with the function that destroys it.
template <typename Create, typename... Arguments>
Owned make(const Create& create, const Function<Handle>& destroy, const Arguments&... arguments) {
  Handle made = nullptr;
  create(&made, arguments...);
  return {made, destroy.attempt};
}

// One for each GPU, and never destroyed. It shares torch's context.
class Gpu {
 public:
  static Gpu& at(int ordinal);  // Throws Failure.

  void make_current() const { set_context(context); }

  // These two are made on first use, by a thread that holds `mutex`.
  Handle blas();
  Handle dnn();

  Handle context = nullptr;
  Handle capturing_stream = nullptr;  // Nothing ever runs on it.
  int architecture = 0;               // Such as 90.
  int driver_version = 0;

  std::map<std::vector<int64_t>, std::shared_ptr<const Method>> methods;  // For method_for.

  // Guards those, the libraries' handles, that stream, and what plans remember between runs. No
  // thread waits for the device or calls its host while it holds this.
  std::mutex mutex;

 private:
  explicit Gpu(int ordinal);

  Handle blas_ = nullptr, dnn_ = nullptr;
};

// The stream and the memory of one run.
class Queue {
 public:
  static constexpr int64_t kAlignment = 256;

  explicit Queue(Device& device, Host* host = nullptr);
  Queue(const Queue&) = delete;
  ~Queue();

  bool is_being_captured() const;   // By the program, for a CUDA graph of its own.
  Pointer allocate(int64_t bytes);  // It lasts as long as the queue.

  // Of the three, only `download` waits. The host's memory may be reused at once.
  void upload(Pointer to, std::span<const std::byte> from) const;
  void download(std::span<std::byte> to, Pointer from) const;
  void copy(Pointer to, Pointer from, int64_t bytes) const;

  Gpu& gpu;
  Device& device;
  const Handle stream;

 private:
  Host* host_;
  std::vector<Pointer> memory_;
};

// Hands out offsets in one allocation.
class Extent {
 public:
  int64_t take(int64_t bytes);  // Throws std::bad_alloc for more than any machine has.
  int64_t size() const { return size_; }

 private:
  int64_t size_ = 0;
};

}  // namespace dy2st::kernels::cuda
