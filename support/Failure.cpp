#include "support/Failure.h"

#include "runtime/platform/Digits.h"
#include "support/Elements.h"

namespace gradc::rt {

void appendText(std::string &text, std::string_view part) { text += part; }

void appendText(std::string &text, gradc_type type) { text += typeName(type); }

void appendText(std::string &text, Shape shape) {
  text += '[';
  for (size_t axis = 0; axis < shape.size(); ++axis)
    text += (axis == 0 ? "" : ", ") + std::to_string(shape[axis]);
  text += ']';
}

void appendText(std::string &text, double value) { text += shortestDigits(value); }

} // namespace gradc::rt
