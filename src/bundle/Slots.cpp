// Resolves aliases and equal names.
#include "bundle/Slots.h"

#include "bundle/Placeholders.h"
#include "expr/Variables.h"

#include "support/Wildcards.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

namespace tencast::bundle {
namespace {

using llvm::StringRef;

/// The input's name that the alias gives for `output`, if it matches.
std::optional<std::string> findInput(const Alias &alias, StringRef output) {
  if (output == alias.output)
    return alias.input;
  auto matches = matchWildcards(alias.output, output);
  if (!matches)
    return std::nullopt;
  std::string input;
  for (auto [index, literal] : llvm::enumerate(llvm::to_vector(llvm::split(alias.input, '*'))))
    input += (index > 0 ? (*matches)[index - 1] : "").str() + literal.str();
  return input;
}

std::string describe(const Placeholder &placeholder) {
  return llvm::formatv("'{0}' ({1} {2})", placeholder.name, getInfo(placeholder.type).name,
                       formatShape(placeholder.shape));
}

class SlotAssigner {
public:
  explicit SlotAssigner(llvm::MutableArrayRef<Signature> signatures) : signatures(signatures) {
    for (Signature &signature : signatures) {
      for (const Placeholder &input : signature.inputs) {
        inputNames.insert(input.name);
        if (isVariable(input))
          states[input.name] = input.name;
      }
    }
  }

  Error resolve(const Alias &alias) {
    std::string flag = "--alias " + alias.output + "=" + alias.input;
    if (llvm::count(alias.input, '*') > llvm::count(alias.output, '*'))
      return makeError("{0}: the input has a '*' that the output lacks", flag);
    llvm::SetVector<StringRef> outputs;
    bool isUsed = false;
    for (Signature &signature : signatures) {
      for (const Placeholder &output : signature.outputs) {
        outputs.insert(output.name);
        std::optional<std::string> input = findInput(alias, output.name);
        if (!input)
          continue;
        if (!inputNames.contains(*input))
          return makeError("{0}: there is no input '{1}' for the output '{2}'", flag, *input,
                           output.name);
        if (auto [known, isNew] = states.try_emplace(output.name, *input); known->second != *input)
          return makeError("{0}: the output '{1}' is already an alias of '{2}'", flag, output.name,
                           known->second);
        isUsed = true;
      }
    }
    if (!isUsed)
      return makeError("{0}: no output matches; the outputs are '{1}'", flag,
                       llvm::join(outputs, "', '"));
    return Error::success();
  }

  Expected<std::vector<int64_t>> finish() {
    for (Signature &signature : signatures)
      TENCAST_CHECK(placeInputs(signature));
    for (Signature &signature : signatures)
      TENCAST_CHECK(placeOutputs(signature));
    std::vector<int64_t> stateSlots;
    for (auto [index, slot] : llvm::enumerate(slots)) {
      TENCAST_CHECK(checkTypes(slot));
      if (slot.isState) {
        TENCAST_CHECK(layOutState(slot));
        stateSlots.push_back(int64_t(index));
      }
    }
    return stateSlots;
  }

private:
  struct Slot {
    std::vector<Placeholder *> inputs;
    std::vector<Placeholder *> outputs;
    /// The input and the output of each entry point that has both.
    std::vector<std::pair<const Placeholder *, const Placeholder *>> updates;
    bool isState = false;
  };

  Slot &join(Placeholder &placeholder, llvm::StringMap<int64_t> &names, StringRef name) {
    auto [found, isNew] = names.try_emplace(name, slots.size());
    if (isNew)
      slots.emplace_back();
    placeholder.slot = found->second;
    return slots[placeholder.slot];
  }

  /// An input that is called as another entry point's aliased output reads that state.
  StringRef getArrayName(const Signature &signature, const Placeholder &input) const {
    auto state = states.find(input.name);
    bool isOwnState = llvm::any_of(states, [&](const auto &s) { return s.second == input.name; });
    bool isOwnOutput = std::ranges::count(signature.outputs, input.name, &Placeholder::name) > 0;
    return state == states.end() || isOwnState || isOwnOutput ? input.name : state->second;
  }

  Error placeInputs(Signature &signature) {
    llvm::StringMap<StringRef> readers;
    for (Placeholder &input : signature.inputs) {
      StringRef name = getArrayName(signature, input);
      if (auto [reader, isFirst] = readers.try_emplace(name, input.name); !isFirst)
        return makeError("--alias makes the inputs '{0}' and '{1}' of one entry point the same "
                         "array; rename one",
                         reader->second, input.name);
      Slot &slot = join(input, inputSlots, name);
      slot.inputs.push_back(&input);
      slot.isState |= isVariable(input);
    }
    return Error::success();
  }

  Error placeOutputs(Signature &signature) {
    llvm::StringMap<const Placeholder *> ownInputs;
    for (const Placeholder &input : signature.inputs)
      ownInputs[getArrayName(signature, input)] = &input;
    llvm::StringMap<const Placeholder *> writers;
    for (Placeholder &output : signature.outputs) {
      auto state = states.find(output.name);
      bool isState = state != states.end();
      StringRef name = isState ? state->second : output.name;
      // An input is never written unless it is aliased.
      bool isShared = isState || (inputSlots.contains(name) && !ownInputs.contains(name));
      auto [writer, isFirst] =
          isShared ? writers.try_emplace(name, &output) : std::pair(writers.end(), true);
      if (!isFirst)
        return makeError("the outputs '{0}' and '{1}' would both be written to '{2}'",
                         writer->second->name, output.name, name);
      // A model may list one output twice, and each gets an array.
      bool isRepeated =
          !isShared && llvm::any_of(llvm::ArrayRef(signature.outputs.data(), &output),
                                    [&](const Placeholder &other) { return other.name == name; });
      if (isRepeated)
        outputSlots.erase(name);
      Slot &slot = join(output, isShared ? inputSlots : outputSlots, name);
      slot.outputs.push_back(&output);
      slot.isState |= isState;
      if (const Placeholder *input = isState ? ownInputs.lookup(name) : nullptr)
        slot.updates.emplace_back(input, &output);
    }
    return Error::success();
  }

  static Error checkTypes(const Slot &slot) {
    for (const Placeholder *output : slot.outputs)
      for (const Placeholder *input : slot.inputs)
        if (input->type != output->type ||
            (slot.isState && input->shape.size() != output->shape.size()))
          return makeError("the output {0} cannot share an array with the input {1}",
                           describe(*output), describe(*input));
    return Error::success();
  }

  /// An axis along which some entry point changes the state is laid out for its largest extent.
  static Error layOutState(const Slot &slot) {
    std::vector<Placeholder *> uses = slot.inputs;
    llvm::append_range(uses, slot.outputs);
    size_t rank = uses.front()->shape.size();
    for (size_t axis = 0; axis < rank; ++axis) {
      for (const Placeholder *output : slot.outputs) {
        Interval written = output->shape[axis].getRange();
        if (llvm::none_of(slot.inputs, [&](const Placeholder *input) {
              Interval read = input->shape[axis].getRange();
              return read.min <= written.max && written.min <= read.max;
            }))
          return makeError("the output {0} never fits the input {1}; if the state grows, give its "
                           "length a range that reaches the output's, as in --dim past=0..511",
                           describe(*output), describe(*slot.inputs.front()));
      }
      if (llvm::all_of(slot.updates, [&](const auto &update) {
            return update.first->shape[axis] == update.second->shape[axis];
          }))
        continue;
      int64_t capacity = 0;
      for (const Placeholder *use : uses)
        capacity = std::max(capacity, use->shape[axis].getRange().max);
      for (Placeholder *use : uses) {
        if (use->capacity.empty())
          use->capacity = use->shape;
        use->capacity[axis] = capacity;
      }
    }
    return Error::success();
  }

  llvm::MutableArrayRef<Signature> signatures;
  std::vector<Slot> slots;
  llvm::StringSet<> inputNames;
  llvm::StringMap<int64_t> inputSlots;
  llvm::StringMap<int64_t> outputSlots;
  llvm::StringMap<std::string> states; ///< For each aliased output, its input.
};

} // namespace

Expected<std::vector<int64_t>> assignSlots(llvm::MutableArrayRef<Signature> signatures,
                                           llvm::ArrayRef<Alias> aliases) {
  SlotAssigner assigner(signatures);
  for (const Alias &alias : aliases)
    TENCAST_CHECK(assigner.resolve(alias));
  return assigner.finish();
}

} // namespace tencast::bundle
