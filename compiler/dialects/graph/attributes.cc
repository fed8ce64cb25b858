// The text form of expressions: sums of products of integers, s<id>, device, div(), min() and
// max().

#include "compiler/dialects/graph/dialect.h"
#include "core/symbolic/device.h"
#include "mlir/IR/DialectImplementation.h"

namespace heddle::graph {

using namespace mlir;

namespace {

ParseResult parseSum(AsmParser& parser, Expr& result);

ParseResult parseFactor(AsmParser& parser, Expr& result) {
  int64_t number = 0;
  if (OptionalParseResult parsed = parser.parseOptionalInteger(number); parsed.has_value()) {
    result = number;
    return *parsed;
  }
  const SMLoc where = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseKeyword(&name)) return mlir::failure();
  if (name == "div" || name == "min" || name == "max") {
    Expr lhs;
    Expr rhs;
    if (parser.parseLParen() || parseSum(parser, lhs) || parser.parseComma() ||
        parseSum(parser, rhs) || parser.parseRParen()) {
      return mlir::failure();
    }
    result = name == "div" ? floorDiv(lhs, rhs) : name == "min" ? min(lhs, rhs) : max(lhs, rhs);
    return success();
  }
  int id = kDeviceSymbol;
  if (name != "device" && (!name.consume_front("s") || name.getAsInteger(10, id))) {
    return parser.emitError(where, "expected an integer, a symbol such as s0, div, min or max");
  }
  result = Expr::symbol(id);
  return success();
}

ParseResult parseSum(AsmParser& parser, Expr& result) {
  result = 0;
  for (Expr term = 1;;) {
    do {
      Expr factor;
      if (parseFactor(parser, factor)) return mlir::failure();
      term *= factor;
    } while (succeeded(parser.parseOptionalStar()));
    result += term;
    if (succeeded(parser.parseOptionalPlus())) {
      term = 1;
    } else if (succeeded(parser.parseOptionalMinus())) {
      term = -1;
    } else {
      return success();
    }
  }
}

}  // namespace

Attribute DimsAttr::parse(AsmParser& parser, Type) {
  Extents values;
  if (parser.parseLess() ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                     [&] { return parseSum(parser, values.emplace_back()); }) ||
      parser.parseGreater()) {
    return {};
  }
  return get(parser.getContext(), values);
}

void DimsAttr::print(AsmPrinter& printer) const { printer << '<' << toString(getValues()) << '>'; }

Attribute DimAttr::parse(AsmParser& parser, Type) {
  Expr value;
  if (parser.parseLess() || parseSum(parser, value) || parser.parseGreater()) return {};
  return get(parser.getContext(), value);
}

void DimAttr::print(AsmPrinter& printer) const { printer << '<' << getValue().str() << '>'; }

}  // namespace heddle::graph
