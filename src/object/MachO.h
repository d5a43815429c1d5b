// Mach-O, the object format of macOS and iOS.
#pragma once

#include "object/ObjectFormat.h"

namespace tencast::object::macho {

const ObjectFormat &getFormat();

} // namespace tencast::object::macho
