// Generators that the trace has made.
#include "bytecode/joins.h"
#include "bytecode/protocol.h"

namespace dy2st::bytecode {

// A finished generator has no frame, and `items` holds its return value until the next resumption.
Sym resume_generator(Trace& t, Sym generator, Sym sent, Sym thrown) {
  const Nesting nesting(t);
  t.before_advancing(generator);
  if (generator->is_running) raise_error(t, PyExc_ValueError);
  if (!generator->frame) {
    if (thrown != nullptr) throw Raised{thrown};
    generator->items.clear();
    return nullptr;
  }
  const Frame& frame = *generator->frame;
  const Instruction* const last = &frame.decoded->instructions[frame.current];
  if (last->opcode == Opcode::ReturnGenerator) {
    if (thrown == nullptr && !t.is_none(sent)) raise_error(t, PyExc_TypeError);
  } else if (thrown != nullptr && last[-1].opcode == Opcode::Send) {
    refuse("throwing into `yield from`");
  }

  // On the paths that do not resume it, it would be dropped inside its handlers.
  if (frame.decoded->has_except_blocks()) t.before_other_write(generator);

  t.push_frame(std::move(*std::exchange(generator->frame, nullptr)));
  generator->is_running = true;
  Sym result = nullptr;
  try {
    result = run_top_frame(
        t, [&] { return thrown != nullptr ? throw Raised{thrown} : sent; }, generator);
  } catch (const Raised& raised) {
    generator->is_running = false;
    if (!t.is_a(raised.exception, reinterpret_cast<PyTypeObject*>(PyExc_StopIteration))) throw;
    raise_error(t, PyExc_RuntimeError);
  }
  generator->is_running = false;
  if (generator->frame) return result;
  generator->items = {result};
  return nullptr;
}

void consume(Trace& t, Sym iterator, const std::function<void(Sym)>& take) {
  // No handler of a generator expression's own can see what `take` raises.
  Frame* const frame = iterator->frame.get();
  if (frame != nullptr && text_of(frame->code->co_name) == "<genexpr>" &&
      frame->decoded->instructions[frame->current].opcode == Opcode::ReturnGenerator) {
    const std::function<void(Sym)> take_each = [&](Sym item) {
      try {
        for_each_alternative(t, item, take);
      } catch (const Raised&) {
        refuse("an error while a generator's items are consumed", Reason::Raises);
      }
    };
    t.before_advancing(iterator);
    frame->consumer = &take_each;
    resume_generator(t, iterator, t.none(), nullptr);
    return;
  }
  while (const Sym item = next_item(t, iterator)) take(item);
}

Sym returned_by(Trace& t, Sym generator) {
  return generator->items.empty() ? t.none() : generator->items[0];
}

}  // namespace dy2st::bytecode
