#include "kernels/cuda/device.h"

#include <map>
#include <new>
#include <utility>

#include "kernels/fusion/allotment.h"

namespace dy2st::kernels::cuda {

Gpu::Gpu(int ordinal) {
  get_driver_version(&driver_version);
  if (driver_version < kLeastDriver) {
    throw Failure("the driver is for CUDA " + std::to_string(driver_version / 1000) +
                  ", and at least 12 is needed");
  }
  start_driver(0);
  int device = 0, major = 0, minor = 0;
  get_device(&device, ordinal);
  get_attribute(&major, kMajorCapability, device);
  get_attribute(&minor, kMinorCapability, device);
  architecture = 10 * major + minor;
  retain_context(&context, device);
  make_current();
  create_stream(&capturing_stream, kNonBlocking);
}

Gpu& Gpu::at(int ordinal) {
  static std::mutex mutex;
  static auto* const all = new std::map<int, Gpu*>();
  const std::lock_guard lock(mutex);
  Gpu*& gpu = (*all)[ordinal];
  if (gpu == nullptr) gpu = new Gpu(ordinal);
  return *gpu;
}

Handle Gpu::blas() {
  if (blas_ == nullptr) create_blas(&blas_);
  return blas_;
}

Handle Gpu::dnn() {
  if (dnn_ == nullptr) create_dnn(&dnn_);
  return dnn_;
}

// A thread that has not used CUDA yet has no context.
Queue::Queue(Device& device, Host* host)
    : gpu(Gpu::at(device.ordinal())), device(device), stream(device.stream()), host_(host) {
  gpu.make_current();
}

Queue::~Queue() {
  for (const Pointer memory : memory_) device.release(memory);
}

bool Queue::is_being_captured() const {
  int status = 0;
  return get_capture_status_function().attempt(stream, &status) != 0 || status != 0;
}

Pointer Queue::allocate(int64_t bytes) {
  if (bytes == 0) return 0;
  memory_.reserve(memory_.size() + 1);
  return memory_.emplace_back(device.allocate(bytes));
}

void Queue::upload(Pointer to, std::span<const std::byte> from) const {
  if (!from.empty()) copy_to_device(to, from.data(), from.size(), stream);
}

void Queue::download(std::span<std::byte> to, Pointer from) const {
  if (to.empty()) return;
  const auto wait = [&] {
    copy_to_host(to.data(), from, to.size(), stream);
    wait_for_stream(stream);
  };
  host_ != nullptr ? host_->idle_during(wait) : wait();
}

void Queue::copy(Pointer to, Pointer from, int64_t bytes) const {
  if (bytes > 0 && to != from) copy_on_device(to, from, bytes, stream);
}

int64_t Extent::take(int64_t bytes) {
  if (bytes >= fusion::kTooManyBytes - size_) throw std::bad_alloc();
  return std::exchange(size_, size_ + ((bytes + Queue::kAlignment - 1) & -Queue::kAlignment));
}

}  // namespace dy2st::kernels::cuda
