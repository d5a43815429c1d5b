// Words the list of what stops an import.
#include "import/Blockers.h"

#include "import/TensorBuilder.h"
#include "support/ClassifiedError.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::importer {

static constexpr size_t maxNamedNodes = 5;

void Blockers::add(Line line) {
  auto [position, isNew] = positions.try_emplace({line.subject, line.problem}, lines.size());
  if (isNew)
    lines.push_back(std::move(line));
  else
    llvm::append_range(lines[position->second].nodes, line.nodes);
}

void Blockers::add(const std::string &subject, Error problem, llvm::StringRef node) {
  llvm::handleAllErrors(
      std::move(problem), [&](const Blocked &inner) { add(inner.blockers); },
      [&](const llvm::ErrorInfoBase &error) {
        allNeedFixedDims &= error.isA<NeedsFixedDims>();
        areAllShapes &= error.isA<ShapeMismatch>();
        if (error.isA<NeedsFixedDims>())
          for (const std::string &dim : static_cast<const NeedsFixedDims &>(error).dims)
            neededDims.insert(dim);
        if (error.isA<NeedsInputValues>())
          for (const std::string &input : static_cast<const NeedsInputValues &>(error).inputs)
            neededInputs.insert(input);
        add({subject, error.message(), std::vector(node.empty() ? 0 : 1, node.str())});
      });
}

void Blockers::add(const Blockers &others) {
  for (const Line &line : others.lines)
    add(line);
  allNeedFixedDims &= others.allNeedFixedDims;
  areAllShapes &= others.areAllShapes;
  neededDims.insert(others.neededDims.begin(), others.neededDims.end());
  neededInputs.insert(others.neededInputs.begin(), others.neededInputs.end());
}

bool Blocked::isOnlyByShapes(Error &error) {
  bool result = false;
  error = llvm::handleErrors(std::move(error), [&](std::unique_ptr<Blocked> blocked) {
    result = blocked->blockers.areOnlyShapes();
    return Error(std::move(blocked));
  });
  return result;
}

Error Blockers::getError() const {
  if (lines.empty())
    return Error::success();
  std::string message;
  if (lines.size() > 1)
    message = llvm::formatv("{0} problems stop this model from compiling:", lines.size());
  for (const Line &line : lines) {
    message += (lines.size() > 1 ? "\n  " : "") + line.subject;
    llvm::ArrayRef<std::string> named = llvm::ArrayRef(line.nodes).take_front(maxNamedNodes);
    if (!named.empty())
      message += (named.size() > 1 ? ", nodes '" : ", node '") + llvm::join(named, "', '") + "'";
    if (line.nodes.size() > named.size())
      message += llvm::formatv(" and {0} more", line.nodes.size() - named.size());
    message += ": " + line.problem;
  }
  if (allNeedFixedDims && !neededInputs.empty())
    return llvm::make_error<NeedsInputValues>(
        message, std::vector(neededInputs.begin(), neededInputs.end()));
  if (allNeedFixedDims)
    return llvm::make_error<NeedsFixedDims>(message, neededDims);
  return ErrorReport{message, ErrorKind::RefusedGraph}.toError();
}

} // namespace tencast::importer
