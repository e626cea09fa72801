#include "bytecode/structure.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "frame_hook/internals.h"
#include "frame_hook/names.h"

namespace dy2st::bytecode {
namespace {

using Instructions = std::vector<Instruction>;
using Edges = std::vector<std::vector<size_t>>;
using Members = std::vector<bool>;

Edges successors_in(const Instructions& all) {
  using enum Opcode;
  Edges successors(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const Opcode opcode = all[i].opcode;
    const bool goes_on = opcode != Jump && opcode != Return && opcode != Raise && opcode != Reraise;
    if (goes_on && i + 1 < all.size()) successors[i].push_back(i + 1);
    if (is_jump(opcode)) successors[i].push_back(all[i].arg);
    if (all[i].handler.target >= 0) successors[i].push_back(all[i].handler.target);
  }
  return successors;
}

// The edges to an instruction that a depth-first search has not finished with, by their targets.
// They are taken out of `successors`, as are all edges from instructions that nothing reaches.
std::map<size_t, std::vector<size_t>> take_back_edges(Edges& successors) {
  enum State : uint8_t { New, Open, Done };
  std::map<size_t, std::vector<size_t>> sources;
  std::vector<State> states(successors.size());
  std::vector<std::pair<size_t, size_t>> path{{0, 0}};
  states[0] = Open;
  while (!path.empty()) {
    auto& [from, seen] = path.back();
    if (seen == successors[from].size()) {
      states[from] = Done;
      path.pop_back();
    } else if (const size_t to = successors[from][seen]; states[to] == Open) {
      sources[to].push_back(from);
      successors[from].erase(successors[from].begin() + seen);
    } else {
      ++seen;
      if (states[to] == Done) continue;
      states[to] = Open;
      path.emplace_back(to, 0);
    }
  }
  for (size_t i = 0; i < states.size(); ++i) {
    if (states[i] == New) successors[i].clear();
  }
  return sources;
}

// What reaches a back edge without passing the head.
Members body_of(size_t head, std::vector<size_t> pending, const Edges& predecessors) {
  Members body(predecessors.size());
  body[head] = true;
  while (!pending.empty()) {
    const size_t last = pending.back();
    pending.pop_back();
    if (body[last]) continue;
    body[last] = true;
    pending.insert(pending.end(), predecessors[last].begin(), predecessors[last].end());
  }
  return body;
}

bool is_read_after(size_t head, int slot, const Instructions& all, const Edges& successors) {
  using enum Opcode;
  Members seen(all.size());
  for (std::vector<size_t> pending{head}; !pending.empty();) {
    const size_t at = pending.back();
    pending.pop_back();
    if (seen[at]) continue;
    seen[at] = true;
    const Opcode opcode = all[at].arg == slot ? all[at].opcode : Nop;
    if (opcode == LoadFast || opcode == TakeFast || opcode == DeleteFast) return true;
    if (opcode == StoreFast) continue;
    pending.insert(pending.end(), successors[at].begin(), successors[at].end());
  }
  return false;
}

// Whether the code names something that reads its locals with no instruction to show it.
bool may_inspect_itself(const PyCodeObject* code) {
  return std::ranges::any_of(
      std::array{"locals"_s, "vars"_s, "dir"_s, "eval"_s, "exec"_s, "super"_s, "breakpoint"_s,
                 "set_trace"_s, "_getframe"_s, "currentframe"_s},
      [&](PyObject* name) { return PySequence_Contains(code->co_names, name) > 0; });
}

}  // namespace

const Structure& Structure::of(PyCodeObject* code) {
  return frame_hook::CodeExtra<Structure>::of(code);
}

Structure::Structure(PyCodeObject* code) {
  const Instructions& all = Code::of(code).instructions;
  const Edges successors = successors_in(all);
  Edges forward = successors, predecessors(all.size());
  const auto back_edges = take_back_edges(forward);
  std::vector<size_t> unranked_before(all.size());
  for (size_t from = 0; from < all.size(); ++from) {
    for (const size_t to : forward[from]) {
      ++unranked_before[to];
      predecessors[to].push_back(from);
    }
  }
  for (const auto& [head, sources] : back_edges) {
    predecessors[head].insert(predecessors[head].end(), sources.begin(), sources.end());
  }

  // A topological order that follows the code's own, but finishes each loop before it leaves it.
  ranks_.resize(all.size());
  std::set<size_t> ready{0};
  std::vector<std::pair<Loop, Members>> open;
  for (Rank next = 0; !ready.empty() || !open.empty(); ++next) {
    const auto chosen = std::ranges::find_if(
        ready, [&](size_t i) { return open.empty() || open.back().second[i]; });
    if (chosen == ready.end()) {
      loops_.push_back(open.back().first);
      loops_.back().latch = next;
      open.pop_back();
      continue;
    }
    const size_t at = ready.extract(chosen).value();
    ranks_[at] = next;
    if (const auto sources = back_edges.find(at); sources != back_edges.end()) {
      open.emplace_back(Loop{at, next}, body_of(at, sources->second, predecessors));
    }
    for (const size_t to : forward[at]) {
      if (--unranked_before[to] == 0) ready.insert(to);
    }
  }

  const bool keeps_all = may_inspect_itself(code);
  for (Loop& loop : loops_) {
    std::set<int> assigned;
    for (size_t i = 0; i < all.size(); ++i) {
      using enum Opcode;
      const Opcode opcode = contains(loop, i) ? all[i].opcode : Nop;
      loop.yields |= opcode == Yield;
      if (opcode == StoreFast || opcode == DeleteFast || opcode == TakeFast) {
        assigned.insert(all[i].arg);
      }
    }
    for (const int slot : assigned) {
      const bool is_dead = !keeps_all && !is_read_after(loop.head, slot, all, successors);
      loop.variables.push_back({static_cast<size_t>(slot), is_dead});
    }
  }
}

const Loop* Structure::closed_by(size_t from, size_t to) const {
  const auto loop = std::ranges::find(loops_, to, &Loop::head);
  return loop != loops_.end() && contains(*loop, from) ? &*loop : nullptr;
}

}  // namespace dy2st::bytecode
