// Writes forms as words, as C and as JSON, and reads them back.
#include "bundle/Forms.h"

#include "bundle/Json.h"
#include "bundle/Names.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::bundle {
namespace {

namespace json = llvm::json;

/// By the values of `PortForm::Kind`.
constexpr std::array<llvm::StringLiteral, 4> formKindNames = {"tensor", "sequence", "map", "maps"};

template <typename Range>
std::string formatInitializer(const Range &elements) {
  constexpr size_t lineLength = 90;
  std::string text = "{";
  size_t lineStart = 0;
  for (const std::string &element : elements) {
    if (text.size() > 1)
      text += ", ";
    if (text.size() - lineStart + element.size() > lineLength) {
      text += "\\\n  ";
      lineStart = text.size();
    }
    text += element;
  }
  return text + "}";
}

json::Object describeForm(const PortForm &form, const PortForms &forms) {
  json::Object object{{"kind", formKindNames[size_t(form.kind)]},
                      {"optional", form.isOptional},
                      {"strings", form.holdsStrings}};
  if (form.isComplex)
    object["complex"] = true;
  if (form.kind == PortForm::Kind::Map || form.kind == PortForm::Kind::Maps)
    object["string_keys"] = form.hasStringKeys;
  if (form.kind != PortForm::Kind::Maps)
    return object;
  json::Array keys;
  for (int64_t key : form.keys)
    keys.push_back(form.hasStringKeys ? json::Value(toText(forms.strings[key])) : key);
  object["keys"] = std::move(keys);
  return object;
}

bool parseForm(const json::Value &value, const llvm::StringMap<int64_t> &indices, PortForm &form) {
  json::Path::Root root;
  json::ObjectMapper fields(value, root);
  std::string kind;
  std::vector<std::string> labels;
  if (!fields || !fields.map("kind", kind) || !fields.map("optional", form.isOptional) ||
      !fields.map("strings", form.holdsStrings) || !fields.mapOptional("complex", form.isComplex) ||
      !fields.mapOptional("string_keys", form.hasStringKeys) ||
      !(form.hasStringKeys ? fields.mapOptional("keys", labels)
                           : fields.mapOptional("keys", form.keys)))
    return false;
  for (const std::string &label : labels)
    form.keys.push_back(indices.lookup(label));
  form.kind = PortForm::Kind(llvm::find(formKindNames, kind) - formKindNames.begin());
  return llvm::is_contained(formKindNames, kind) &&
         llvm::all_of(labels, [&](llvm::StringRef label) { return indices.contains(label); });
}

} // namespace

const PortForm *findForm(const Entry &entry, bool isInput, llvm::StringRef name) {
  return entry.forms ? findForm(isInput ? entry.forms->inputs : entry.forms->outputs, name)
                     : nullptr;
}

std::string formatForm(const PortForm &form, bool isInput) {
  llvm::SmallVector<std::string> words;
  if (form.isOptional)
    words.push_back(isInput ? "an optional's element"
                            : "an optional's element, if '" + form.getPresentName() + "' is true");
  if (form.kind == PortForm::Kind::Sequence)
    words.push_back(isInput ? "a sequence's tensors, stacked"
                            : "a sequence's tensors, where '" + form.getLayoutName() + "' says");
  if (form.kind == PortForm::Kind::Map)
    words.push_back("a map's values, for the rising " +
                    std::string(form.hasStringKeys ? "indices of strings" : "keys") + " in '" +
                    form.getKeysName() + "'");
  if (form.kind == PortForm::Kind::Maps)
    words.emplace_back("a map in each row, with a key for each column");
  if (form.isComplex)
    words.emplace_back("complex numbers, whose real and imaginary parts lie along the last axis");
  if (form.holdsStrings)
    words.emplace_back("indices of strings");
  return llvm::join(words, ", ");
}

std::string formatStringsInitializer(const PortForms &forms) {
  return formatInitializer(llvm::map_range(forms.strings, quote));
}

std::string formatKeysInitializer(const PortForm &form, const PortForms &forms) {
  return formatInitializer(llvm::map_range(form.keys, [&](int64_t key) {
    if (form.hasStringKeys)
      return quote(forms.strings[key]);
    return key == std::numeric_limits<int64_t>::min() ? std::string("INT64_MIN")
                                                      : std::to_string(key);
  }));
}

void describeForms(const PortForms &forms, json::Object &entry) {
  entry["strings"] = json::Array(llvm::map_range(forms.strings, toText));
  for (auto [key, list] : {std::pair("inputs", &forms.inputs), {"outputs", &forms.outputs}})
    for (json::Value &port : *entry.getArray(key))
      for (const PortForm &form : *list)
        if (port.getAsObject()->getString("name") == toText(form.name))
          (*port.getAsObject())["form"] = describeForm(form, forms);
}

Expected<std::shared_ptr<const PortForms>> parseForms(const json::Value &entry) {
  const json::Object *table = entry.getAsObject();
  if (!table || !table->get("strings"))
    return nullptr;
  auto forms = std::make_shared<PortForms>();
  json::Path::Root root;
  if (!json::fromJSON(*table->get("strings"), forms->strings, root))
    return makeError("the symbol table has no valid 'strings'");
  llvm::StringMap<int64_t> indices;
  for (auto [index, string] : llvm::enumerate(forms->strings))
    indices.try_emplace(string, index);
  for (auto [key, list] : {std::pair("inputs", &forms->inputs), {"outputs", &forms->outputs}}) {
    const json::Array *ports = table->getArray(key);
    for (size_t i = 0; ports && i < ports->size(); ++i) {
      const json::Object *port = (*ports)[i].getAsObject();
      if (!port || !port->get("form"))
        continue;
      PortForm &form = list->emplace_back(port->getString("name").value_or("").str());
      if (!parseForm(*port->get("form"), indices, form))
        return makeError("the symbol table has no valid 'form'");
    }
  }
  return forms;
}

} // namespace tencast::bundle
