// What is done to the values of all options alike, row by row.
#pragma once

#include "options/ImportOptions.h"
#include "options/Options.h"

namespace tencast {

/// Checks each choice, and reads each file. The options are of no use before this.
Error loadOptions(Options &options);

/// Fails if an option that decides the code is given, since a bundle's code is decided.
Error checkDecidesNoCode(const Options &options);

/// Gives `own` the values in `common` of the options that an entry point cannot have its own of.
void copySharedOptions(const Options &common, Options &own);

/// The flags that give the options that decide the code, for a shell, each after a space. A long
/// literal becomes `...`, since a constant may be private data.
std::string formatFlags(const Options &options);

/// A text that differs for any two compilations of one model that may give different code.
/// `variant` is what `options` give the importer, with whatever a session has fixed besides.
std::string getFingerprint(const Options &options, const ImportOptions &variant);

} // namespace tencast
