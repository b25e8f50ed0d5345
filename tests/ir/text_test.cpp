#include "ir/text.h"

#include "ir/builder.h"
#include "ir/planning.h"
#include "passes/passes.h"
#include "tests/kernels/cases.h"
#include "tests/support/support.h"

namespace turnout::test {
namespace {

using testing::HasSubstr;

// What version 1 wrote. Every later release must read it.
constexpr std::string_view version_1 = R"(turnout 1
symbol "batch size" from 1 to 64 multiple 2
graph {
  require min("batch size" - 4, 0) == 0 else "too few: {}" ["batch size"]
  %0 = input() {donated_to = [0]} : f32["batch size", 2] "état \22x\22"
  %1 = constant() {value = f32[1, 2] (0.1, -inf)} : f32[1, 2]
  %2 = broadcast(%1) : f32["batch size", 2]
  %3 = maximum(%0, %2) : f32["batch size", 2]
  %4 = layer_norm(%3) {axes = [1], epsilon = 1e-05} : f32["batch size", 2]
  %5 = constant() {value = f8e4m3[3] @0} : f8e4m3[3]
  output %4 "y"
  output %5 "z"
}
data @0 x00ff7e
)";

TEST(Text, PrintsWhatItParsed) { EXPECT_EQ(print_graph(parse_graph(version_1)), version_1); }

TEST(Text, ParsesEachCaseBeforeAndAfterThePasses) {
  for (const Case& tested : all_cases()) {
    for (const Graph& graph : {tested.symbolic_graph(), run_pipeline(tested.symbolic_graph())}) {
      const std::string text = print_graph(graph);
      EXPECT_EQ(parse_graph(text).nodes().size(), graph.nodes().size()) << tested.name;
    }
  }
}

TEST(Text, IgnoresCommentsAndHowAnEditorSavedIt) {
  std::string saved = "\xEF\xBB\xBF# a comment\r\n";
  for (const char c : version_1) saved += c == '\n' ? "\t\xC2\xA0# more\r\n" : std::string(1, c);
  EXPECT_EQ(print_graph(parse_graph(saved)), version_1);
}

TEST(Text, KeepsEveryBitOfAConstantOfEachType) {
  for (const DTypeInfo& type : all_dtypes()) {
    Array array(type.dtype, {int64_t{2} * type.block_elements});
    std::ranges::fill(std::span(array.bytes().data(), array.bytes().size()),
                      std::byte(type.dtype == DType::boolean ? 1 : 0xff));
    Graph graph;
    graph.add_output("y", GraphBuilder(graph).constant(array));
    EXPECT_EQ(parse_graph(print_graph(graph)).nodes().front().as<op::Constant>().value, array)
        << type.name;
  }
}

TEST(Text, ErrorsNameTheLineAndTheCause) {
  for (const auto& [body, message] : std::vector<std::pair<std::string, std::string>>{
           {"\n%y = exp(%x)\n output %y", "line 2: %x is not defined"},
           {"%x = input() : i32[2]\n\n%y = exp(%x)\n output %y",
            "line 3: exp: expected a floating-point operand, found i32"},
           {"%x = input() : f32[2] %y = exp(%x) : f32[3]", "exp gives f32[2]"},
           {"%x = input() : f32[2] %x = exp(%x)", "%x is defined twice"},
           {"%x = input() : f32[2] %y = sine(%x)", "'sine' is not an operation"},
           {"%x = input() : f32[q]", "the symbol q is not declared"},
           {"%x = input() : f32[2] %y = reshape(%x) : f32[3]", "element counts differ: 2 and 3"},
           {"%x = input() : f32[2, 3] %y = matmul(%x, %x)", "the contracted sizes differ: 3 and 2"},
           {"%x = input() : f32[2] %y = slice(%x) {starts = [1], steps = [1]} : f32[2]",
            "index 2 is out of range for size 2"},
           {"%x = input() : f32[2] %y = permute(%x)", "expected an attribute 'axes'"},
           {"%x = input() : complex64[2] %y = fft(%x) {invers = [1]}",
            "fft has no attribute 'invers'; did you mean 'inverse'?"},
           {"%x = input() : f32[2] %y = exp(%x) {kernel = \"cpu.map\"}",
            "exp has no attribute 'kernel'"},
           {"%x = input() : f32[2] %y = softmax(%x) {axes = 0}", "'axes' that is a list of sizes"},
           {"%x = input() : f32[2] %y = concat(%x) {axis = [0, 0]}", "'axis' must be one integer"},
           {"%x = input() : f32[2] %y = fused(%x)", "expected an attribute 'body' that is a graph"},
           {"%x = input() : f32[2, 2] %y = determinant(%x) {form = \"size\"}",
            "'form' must be value or sign or log"},
           {"%x = input() : f32[2, 2] %y = determinant(%x)", "'form' must be"},
           {"%x = input() : f32[2] %y = permute(%x) {axes = [0], axes = [0]}", "given twice"},
           {"ザザザザザザザ", "found \"ザザザザザザ\""},
           {"%x = input() : f32[2*n]", "no input determines the size n"},
           {"%x = input() {donated_to = [0]} : f32[2] %y = cast(%x) : f64[2] output %y",
            "output 0 cannot take over its buffer"},
           {"%x = constant() {value = i8[1] (300)}", "300 does not fit i8"},
           {"%x = constant() {value = f32[2] @0}", "the data of the constant @0 is missing"},
       }) {
    EXPECT_THAT(error_of([&] { graph_of(body); }), HasSubstr(message));
  }
}

TEST(Text, OpensARouteThatNamesATunedTile) {
  const Graph graph = parse_graph(R"(turnout 1
graph {
  %0 = input() : f32[3, 2] "x"
  %1 = contiguize(%0) {device = "cuda:0", kernel = "cuda.map", tile = [4]} : f32[3, 2]
  output %1 "y"
}
)");
  EXPECT_EQ(graph.nodes()[1].planning().kernel, "cuda.map");
  EXPECT_FALSE(graph.nodes()[1].planning().schedule);
}

TEST(Text, KeepsThePlanningApartFromTheAttributes) {
  constexpr std::string_view text = R"(turnout 1
symbol n
graph {
  %0 = input() {device = "cuda:0"} : f32[n, 2] "x"
  %1 = contiguize(%0) {device = "cuda:0", elsewhere = "", kernel = "cuda.map", nanoseconds = [3*n], panel = [2], rejected = "a\09too slow\0a", schedule = "map lanes=4"} : f32[n, 2]
  %2 = contiguize(%0) {panel = [2]} : f32[n, 2]
  %3 = contiguize(%0) : f32[n, 2]
  output %1 "y"
}
)";
  const Graph graph = parse_graph(text);
  EXPECT_EQ(print_graph(graph), text);
  const std::span<const Node> nodes = graph.nodes();
  EXPECT_EQ(nodes[1].planning().schedule, "map lanes=4");
  EXPECT_EQ(nodes[1].planning().rejected.value_or(Rejections{}).at(0).reason, "too slow");
  EXPECT_TRUE(nodes[1].attributes == nodes[2].attributes);
  EXPECT_EQ(nodes[1].attributes.hash(), nodes[2].attributes.hash());
  EXPECT_FALSE(nodes[2].attributes == nodes[3].attributes);
}

TEST(Attributes, ThoseOfAnotherOperationAreRefused) {
  Graph graph;
  GraphBuilder b(graph);
  const Value x = b.input("x", {DType::f32, {2}});
  EXPECT_THAT(error_of([&] { b.add(Op::softmax, {x}, op::Permute{{0}}); }),
              HasSubstr("softmax has the attributes of another operation"));
}

TEST(Text, EveryTruncationIsRefused) {
  for (std::size_t length = 0; length + 1 < version_1.size(); ++length) {
    EXPECT_THROW(parse_graph(version_1.substr(0, length)), Error) << length;
  }
}

}  // namespace
}  // namespace turnout::test
