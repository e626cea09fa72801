#include "frameworks/torch/autograd/hooks.h"

#include <algorithm>

namespace dy2st::frameworks::torch {
namespace {

// Holds one question to its present answer. The guards take one probe of each class for an object.
template <class Question>
class AnswerProbe final : public guards::Probe {
 public:
  AnswerProbe(Question question, PyObject* object)
      : question_(std::move(question)), answer_(question_(object)) {}

  bool answer() const { return answer_; }
  bool check(PyObject* object, void*& /*found*/, int64_t* /*readings*/) const override {
    return question_(object) == answer_;
  }
  std::string describe() const override {
    return std::string(answer_ ? "" : "not ") + Question::kText;
  }

 private:
  Question question_;
  bool answer_;
};

template <class Question>
bool pin(Recording& recording, const Tensor* tensor, Question question) {
  const auto source = tensor ? recording.objects.source_of(tensor->id) : guards::Source::None;
  auto probe = std::make_unique<AnswerProbe<Question>>(
      std::move(question), tensor ? recording.guards.hold(source) : nullptr);
  const bool answer = probe->answer();
  recording.guards.probe(source, std::move(probe));
  return answer;
}

struct IsUnwatched {
  static constexpr const char* kText = "free of anomaly detection and hooks on saved tensors";

  bool operator()(PyObject* /*object*/) const {
    const Ref hooks = Ref::steal(PyObject_CallOneArg(top_hooks.get(), Py_False));
    if (!hooks) PyErr_Clear();
    return hooks.get() == Py_None && !is_anomaly_enabled.is_true();
  }

  Ref top_hooks;
  Query is_anomaly_enabled;
};

// Whether one of the tensor's getters gives a certain lasting object.
struct Gives {
  Gives(const Library& library, const char* name, PyObject* wanted)
      : getter(
            reinterpret_cast<PyGetSetDescrObject*>(library.tensor_base.attr(name).get())->d_getset),
        wanted(wanted) {}

  bool operator()(PyObject* tensor) const {
    const Ref answer = Ref::steal(getter->get(tensor, getter->closure));
    if (!answer) PyErr_Clear();
    return answer.get() == wanted;
  }

  const PyGetSetDef* getter;
  PyObject* wanted;
};

struct IsLeaf : Gives {
  static constexpr const char* kText = "a leaf";
};

struct HasUsualGradDType : Gives {
  static constexpr const char* kText = "of the same dtype as its gradient";
};

// Python has no way to list the hooks that C++ has added. So their places in a tensor's
// AutogradMeta and in its accumulator are found by hooking a sample, and seeing which words stop
// being zero.
class HookPlaces {
 public:
  explicit HookPlaces(const Library& library) : native_(library.native) {
    const GradMode mode(native_, true);
    const Ref sample = invoke(library.module.attr("zeros"), make_int(1));
    const Ref hook = Ref::borrow(PyEval_GetBuiltins()).attr("get");
    const auto meta_words = find(native_.words_of(sample.get()), sample.attr("requires_grad_"));
    if (meta_words.size() != 1) return;
    meta_word_ = meta_words[0];
    const std::span meta(words_at(native_.words_of(sample.get())[meta_word_]), kMetaWords);
    const std::vector before(meta.begin(), meta.end());
    const Ref graph = library.module.attr("autograd").attr("graph");
    const Ref accumulator = invoke(graph.attr("get_gradient_edge"), sample).attr("node");
    accumulator_word_ = std::ranges::mismatch(before, meta).in1 - before.begin();
    if (accumulator_word_ == kMetaWords) return;
    const std::span node(words_at(meta[accumulator_word_]), kNodeWords);
    const auto add = [&](std::vector<size_t>& places, auto words, const Ref& adder) {
      const std::vector<size_t> found = find(words, adder, hook);
      places.insert(places.end(), found.begin(), found.end());
      return !found.empty();
    };
    if (add(in_node_, node, accumulator.attr("register_hook")) &&
        add(in_node_, node, accumulator.attr("register_prehook")) &&
        add(in_meta_, meta, sample.attr("register_hook")) &&
        add(in_meta_, meta, sample.attr("register_post_accumulate_grad_hook"))) {
      plain_class_ = meta[0];
    }
  }

  // False too if the places were not found, and for a view, whose AutogradMeta is of a subclass.
  bool has_none(PyObject* leaf) const {
    const uint64_t* const meta =
        plain_class_ ? words_at(native_.words_of(leaf)[meta_word_]) : nullptr;
    if (meta == nullptr || meta[0] != plain_class_) return false;
    const uint64_t* const node = words_at(meta[accumulator_word_]);
    return std::ranges::all_of(in_meta_, [&](size_t i) { return meta[i] == 0; }) &&
           (node == nullptr ||
            std::ranges::all_of(in_node_, [&](size_t i) { return node[i] == 0; }));
  }

 private:
  // No version's structs are smaller.
  static constexpr size_t kMetaWords = 20, kNodeWords = 40;

  static const uint64_t* words_at(uint64_t address) {
    return reinterpret_cast<const uint64_t*>(address);
  }

  // The words that a call turns from zero into an address.
  template <class... Refs>
  static std::vector<size_t> find(std::span<const uint64_t> words, const Ref& callable,
                                  const Refs&... args) {
    constexpr uint64_t kLeastAddress = 1 << 16, kMostAddress = uint64_t{1} << 56;
    const std::vector before(words.begin(), words.end());
    invoke(callable, args...);
    std::vector<size_t> places;
    for (size_t i = 0; i < words.size(); ++i) {
      if (before[i] == 0 && words[i] >= kLeastAddress && words[i] < kMostAddress &&
          words[i] % alignof(void*) == 0) {
        places.push_back(i);
      }
    }
    return places;
  }

  const Native& native_;
  size_t meta_word_ = 0, accumulator_word_ = 0;
  std::vector<size_t> in_meta_, in_node_;
  uint64_t plain_class_ = 0;
};

struct IsUnhooked {
  static constexpr const char* kText = "free of hooks";

  bool operator()(PyObject* leaf) const { return places.has_none(leaf); }

  const HookPlaces& places;
};

}  // namespace

void forbid_watchers(Recording& recording) {
  const Ref& c_module = recording.library.c_module;
  const bool is_unwatched =
      pin(recording, nullptr,
          IsUnwatched{c_module.attr("_autograd").attr("_top_saved_tensors_default_hooks"),
                      Query(c_module.attr("is_anomaly_enabled"))});
  if (!is_unwatched)
    refuse(Reason::HandBack, "saved tensors are hooked, or anomalies are detected");
}

bool pin_is_leaf(Recording& recording, const Tensor& tensor) {
  return pin(recording, &tensor, IsLeaf{{recording.library, "is_leaf", Py_True}});
}

void forbid_own_grad_dtype(Recording& recording, const Tensor& leaf) {
  const Library& library = recording.library;
  const HasUsualGradDType question{{library, "grad_dtype", library.object_for(leaf.dtype).get()}};
  cover(leaf.origin != Origin::Imported || pin(recording, &leaf, question),
        "the tensor has a grad_dtype of its own");
}

bool pin_is_unhooked_leaf(Recording& recording, const Tensor& tensor) {
  // Not a static's initializer, at which a second thread would wait with the GIL held.
  static const HookPlaces* places = nullptr;
  if (places == nullptr) places = new HookPlaces(recording.library);
  return pin_is_leaf(recording, tensor) && pin(recording, &tensor, IsUnhooked{*places});
}

}  // namespace dy2st::frameworks::torch
