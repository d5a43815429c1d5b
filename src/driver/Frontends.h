// The formats that a model may be in.
#pragma once

#include "import/Frontend.h"

namespace tencast::driver {

/// That of dumps is not among them: see `findFrontend`.
llvm::ArrayRef<const importer::Frontend *> getFrontends();

/// The first front end that recognises the file. A dump can name any file and hold any code, so it
/// is taken only where that is asked for. A file that none recognises goes to the last in the list,
/// which then says what is wrong with it.
const importer::Frontend &findFrontend(const importer::Source &source, bool acceptsDump = false);

} // namespace tencast::driver
