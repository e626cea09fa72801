#include "plan/arguments.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "graph/elements.h"
#include "kernels/reference/evaluate.h"
#include "plan/receiver.h"

namespace dy2st::testing {
namespace {

using graph::DType;
using graph::Size;

constexpr size_t kPage = 4096;

double random_element(DType dtype, std::minstd_rand& random, bool specials) {
  if (dtype == DType::Bool) return static_cast<double>(random() / 8 % 2);
  const double number = static_cast<double>(random() % 33) - 16;
  if (!is_float(dtype)) return is_unsigned(dtype) ? number + 16 : number;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const double special[] = {std::nan(""), kInfinity, -kInfinity, -0.0};
  return specials && random() % 50 == 0 ? special[random() % 4] : number / 4;
}

bool agree(double actual, double expected, double tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (tolerance == 0) return actual == expected && std::signbit(actual) == std::signbit(expected);
  return actual == expected || std::abs(actual - expected) <= tolerance * (1 + std::abs(expected));
}

}  // namespace

std::vector<kernels::Isa> plan_isas() {
  std::vector<kernels::Isa> isas;
  for (const kernels::Isa isa : {kernels::Isa::Avx2, kernels::Isa::Avx512}) {
    if (isa <= kernels::widest_isa()) isas.push_back(isa);
  }
  return isas;
}

int64_t value_at(Size size, const Values& symbols) {
  if (size.is_constant()) return size.pin();
  graph::Evaluator evaluator;
  const size_t place = evaluator.add(size);
  Values words(evaluator.word_count());
  return evaluator.run(symbols.data(), words.data()) ? words[place] : INT64_MAX;
}

bool keeps_assumptions(const graph::Graph& graph, const Values& symbols) {
  const auto holds = [&](graph::Fact fact) {
    return graph::Fact::holds(fact.relation, value_at(fact.left, symbols),
                              value_at(fact.right, symbols));
  };
  return !graph.symbols() || std::ranges::all_of(graph.symbols()->assumptions(), holds);
}

Arguments::Arguments(const graph::Graph& graph, unsigned seed, bool specials,
                     const Values& symbols) {
  const auto count_of = [&](graph::NodeId id) {
    return value_at(graph::element_count(graph.shape(id)), symbols);
  };
  std::minstd_rand random(seed + 1);
  for (const graph::NodeId id : graph.parameters) {
    const int64_t count = count_of(id);
    add(graph.dtype(id), count);
    const DType dtype = graph.dtype(id);
    for (int64_t i = 0; i < count; ++i) {
      store_element(graph::Scalar::of_float(dtype, random_element(dtype, random, specials)),
                    static_cast<std::byte*>(pointers_.back()) + i * item_size(dtype));
    }
  }
  for (const auto& [id, overwrites, is_handed] : graph.outputs) {
    if (overwrites < 0 && !is_handed) add(graph.dtype(id), count_of(id));
  }
}

void Arguments::add(DType dtype, int64_t count) {
  const size_t bytes = count * item_size(dtype), usable = (bytes + kPage - 1) / kPage * kPage;
  auto* const start = static_cast<std::byte*>(
      mmap(nullptr, usable + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + usable, kPage, PROT_NONE);
  std::memset(start, 0x5a, usable);
  buffers_.push_back({dtype, count, {start, [=](void* pages) { munmap(pages, usable + kPage); }}});
  pointers_.push_back(start + usable - bytes);
}

std::string Arguments::difference(const Arguments& expected, size_t count, double tolerance) const {
  for (size_t b = 0; b < count; ++b) {
    const DType dtype = buffers_[b].dtype;
    const size_t size = item_size(dtype), bytes = buffers_[b].count * size;
    const std::byte *const ours = data<std::byte>(b), *const theirs = expected.data<std::byte>(b);
    if (std::memcmp(ours, theirs, bytes) == 0) continue;
    for (size_t at = 0; at < bytes; at += size) {
      if (std::memcmp(ours + at, theirs + at, size) == 0) continue;
      const double actual = load_element(dtype, ours + at).as_float();
      const double wanted = load_element(dtype, theirs + at).as_float();
      if (is_float(dtype) && agree(actual, wanted, tolerance)) continue;
      return "buffer " + std::to_string(b) + "[" + std::to_string(at / size) + "] is " +
             std::to_string(actual) + ", not " + std::to_string(wanted);
    }
  }
  return "";
}

std::string disagreement(const graph::Graph& graph, const Trial& trial) {
  const auto assumptions = [&] {
    return graph.symbols() ? graph.symbols()->assumptions() : std::vector<graph::Fact>();
  };
  const size_t assumed = assumptions().size();
  std::vector<std::pair<std::string, std::unique_ptr<kernels::Plan>>> plans;
  if (trial.compile) plans.emplace_back("its own plan", trial.compile());
  for (const kernels::Isa isa : trial.compile ? std::vector<kernels::Isa>() : plan_isas()) {
    plans.emplace_back(name(isa), kernels::compile(graph, isa, trial.watching));
  }
  if (assumptions().size() != assumed) return "compiling assumed " + print(assumptions().back());

  for (const Values& symbols : trial.runs) {
    if (!keeps_assumptions(graph, symbols)) continue;
    const Arguments expected(graph, trial.seed, trial.specials, symbols);
    Receiver wanted(graph, symbols);
    const bool passes =
        kernels::reference::evaluate(graph, {expected.buffers(), 1, symbols.data(), &wanted});
    const bool has_outputs = passes && wanted.exit.value_or(Receiver::kEnd) == Receiver::kEnd;
    const size_t defined = has_outputs ? expected.size() : graph.parameters.size();
    for (const auto& [label, plan] : plans) {
      for (const int threads : trial.threads) {
        const Arguments actual(graph, trial.seed, trial.specials, symbols);
        Receiver got(graph, symbols);
        bool has_flags = false;
        const bool has_passed =
            plan->run({actual.buffers(), threads, symbols.data(), &got, &has_flags});
        std::string text = actual.difference(expected, defined, trial.tolerance);
        if (got.values != wanted.values) text = "the handed values differ";
        if (passes && got.calls != wanted.calls) text = "the calls differ";
        if (got.exit != wanted.exit) text = "the run takes the wrong exit";
        if (has_passed != passes) text = "the checks have the wrong outcome";
        if (has_flags && !has_passed && !got.exit && trial.watching == kernels::Watching::ByFlags) {
          const Arguments before(graph, trial.seed, trial.specials, symbols);
          text = actual.difference(before, graph.parameters.size(), 0);
        }
        if (has_passed && trial.passed_runs != nullptr) ++*trial.passed_runs;
        if (text.empty()) continue;
        for (const int64_t value : symbols) text += ", at " + std::to_string(value);
        text += " with " + label + " and " + std::to_string(threads) + " threads, in\n";
        return text + print(graph);
      }
    }
  }
  return "";
}

}  // namespace dy2st::testing
