// Prints the machine's limits as JSON. Its argument is the seconds to spend on each figure.

#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace {

#ifdef __AVX512F__
constexpr int kLanes = 16;
#else
constexpr int kLanes = 8;
#endif
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

constexpr int kChains = 12;     // Enough to hide an FMA's latency, and few enough for 16 registers.
constexpr int kStreams = 4;     // One stream alone leaves the prefetchers idle.
constexpr size_t kStagger = 5;  // In vectors, so that the streams use different cache sets.
constexpr size_t kLeastBytes = size_t{32} << 10, kMostBytes = size_t{512} << 20;
constexpr size_t kTrialBytes = size_t{64}
                               << 20;  // For each thread; starting them is then as nothing.

// The compiler can neither drop nor foresee a value that passes through here.
void launder(Vector& value) { asm volatile("" : "+x"(value) : : "memory"); }

// The most repeats per second in any trial, when every thread does `work(repeats)` at once.
template <typename Work>
double best_rate(double seconds, long repeats, Work work) {
  double best = 0;
  const double end = omp_get_wtime() + seconds;
  do {
    const double start = omp_get_wtime();
#pragma omp parallel
    work(repeats);
    best = std::max(best, repeats / (omp_get_wtime() - start));
  } while (omp_get_wtime() < end);
  return best;
}

void multiply_add(long repeats) {
  Vector chains[kChains] = {}, zero = {};
  launder(zero);
  for (long r = 0; r < repeats; ++r) {
#pragma GCC unroll 12
    for (Vector& chain : chains) {
      chain = chain * zero + zero;
      launder(chain);
    }
  }
}

// Each thread reads streams of its own. With `kWrites`, it writes half of them instead.
template <bool kWrites>
void stream(Vector* memory, size_t length, long repeats) {
  const size_t pitch = length + kStagger;
  Vector* const mine = memory + omp_get_thread_num() * kStreams * pitch;
  for (long r = 0; r < repeats; ++r) {
#pragma GCC unroll 4
    for (size_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
      for (int s = 0; s < kStreams; s += kWrites ? 2 : 1) {
        Vector value = mine[s * pitch + i];
        launder(value);
        if (kWrites) mine[(s + 1) * pitch + i] = value;
      }
    }
  }
}

}  // namespace

int main(int, char** argv) {
  const double seconds = std::atof(argv[1]);
  const size_t threads = omp_get_max_threads(), row = threads * kStreams * sizeof(Vector);
  const double flops =
      best_rate(8 * seconds, 500'000, multiply_add) * threads * kChains * kLanes * 2;
  std::printf(R"({"threads": %zu, "lanes": %d, "flops_per_second": %g, "bytes_per_second": [)",
              threads, kLanes, flops);

  const size_t total = kMostBytes + kStagger * row;
  auto* const memory = static_cast<Vector*>(
      mmap(nullptr, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (memory == MAP_FAILED) return std::perror("mmap"), 1;
  madvise(memory, total, MADV_HUGEPAGE);
  // A page that was never written would be read from the one page of zeros.
#pragma omp parallel for
  for (size_t i = 0; i < total / sizeof(Vector); ++i) memory[i] = Vector{} + 1;

  for (size_t bytes = kLeastBytes; bytes <= kMostBytes; bytes *= 2) {
    const size_t length = std::max(bytes / row, size_t{1});
    const long passes = std::max(threads * kTrialBytes / bytes, size_t{1});
    const double reads =
        best_rate(seconds, passes, [=](long n) { stream<false>(memory, length, n); });
    const double copies =
        best_rate(seconds, passes, [=](long n) { stream<true>(memory, length, n); });
    std::printf("[%zu, %g]%s", bytes, std::max(reads, copies) * length * row,
                bytes < kMostBytes ? ", " : "]}\n");
  }
}
