// The only file that includes MLIR or LLVM, whose headers are slow to compile.
#include "kernels/lower.h"

#include <llvm-c/Disassembler.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <mlir/Conversion/ArithToLLVM/ArithToLLVM.h>
#include <mlir/Conversion/ArithToSPIRV/ArithToSPIRV.h>
#include <mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h>
#include <mlir/Conversion/LLVMCommon/ConversionTarget.h>
#include <mlir/Conversion/LLVMCommon/TypeConverter.h>
#include <mlir/Conversion/MathToLLVM/MathToLLVM.h>
#include <mlir/Conversion/MathToSPIRV/MathToSPIRV.h>
#include <mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h>
#include <mlir/Conversion/SCFToSPIRV/SCFToSPIRV.h>
#include <mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h>
#include <mlir/Conversion/VectorToSPIRV/VectorToSPIRV.h>
#include <mlir/Dialect/ControlFlow/IR/ControlFlow.h>
#include <mlir/Dialect/LLVMIR/NVVMDialect.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/SPIRV/IR/SPIRVDialect.h>
#include <mlir/Dialect/SPIRV/IR/SPIRVOps.h>
#include <mlir/Dialect/SPIRV/Transforms/SPIRVConversion.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Parser/Parser.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Export.h>
#include <mlir/Target/SPIRV/Deserialization.h>
#include <mlir/Target/SPIRV/Serialization.h>

#include <array>
#include <cstring>
#include <mutex>

namespace turnout::kernels {
namespace {

/// NVIDIA's driver would unroll such a loop eight times and compute both sides of its branches,
/// which costs it registers and time.
void keep_shape_around_matrices(mlir::spirv::LoopOp loop) {
  namespace spirv = mlir::spirv;
  if (!loop.walk([](spirv::KHRCooperativeMatrixMulAddOp) { return mlir::WalkResult::interrupt(); })
           .wasInterrupted())
    return;
  loop.setLoopControl(spirv::LoopControl::DontUnroll);
  loop.walk([](spirv::SelectionOp branch) {
    branch.setSelectionControl(spirv::SelectionControl::DontFlatten);
  });
}

class Lowering {
 public:
  explicit Lowering(Backend backend) {
    context_.loadDialect<mlir::arith::ArithDialect, mlir::math::MathDialect, mlir::scf::SCFDialect,
                         mlir::vector::VectorDialect>();
    if (backend == Backend::vulkan) {
      context_.loadDialect<mlir::spirv::SPIRVDialect>();
    } else {
      context_.loadDialect<mlir::LLVM::LLVMDialect, mlir::cf::ControlFlowDialect>();
      mlir::registerBuiltinDialectTranslation(context_);
      mlir::registerLLVMDialectTranslation(context_);
    }
    if (backend == Backend::cuda) {
      context_.loadDialect<mlir::NVVM::NVVMDialect>();
      mlir::registerNVVMDialectTranslation(context_);
    }
    context_.getDiagEngine().registerHandler([this](mlir::Diagnostic& diagnostic) {
      if (diagnostics_.empty()) diagnostics_ = diagnostic.str();
    });
  }

  mlir::OwningOpRef<mlir::ModuleOp> to_spirv_dialect(const std::string& source) {
    auto module = parse(source);
    const auto environment = mlir::spirv::lookupTargetEnv(*module);
    const mlir::SPIRVTypeConverter types(environment);
    mlir::ScfToSPIRVContext loops;
    mlir::RewritePatternSet patterns(&context_);
    mlir::arith::populateArithToSPIRVPatterns(types, patterns);
    mlir::populateMathToSPIRVPatterns(types, patterns);
    mlir::populateVectorToSPIRVPatterns(types, patterns);
    mlir::populateSCFToSPIRVPatterns(types, loops, patterns);
    convert(*module, *mlir::SPIRVConversionTarget::get(environment), std::move(patterns));

    // Without this a driver may reassociate, which undoes the math functions' exact steps.
    module->walk([&](mlir::Operation* operation) {
      namespace spirv = mlir::spirv;
      if (mlir::isa<spirv::FAddOp, spirv::FSubOp, spirv::FMulOp, spirv::FDivOp, spirv::FConvertOp>(
              operation)) {
        operation->setAttr("no_contraction", mlir::UnitAttr::get(&context_));
      }
    });
    module->walk(keep_shape_around_matrices);
    return module;
  }

  std::string to_spirv(const std::string& source) {
    auto module = to_spirv_dialect(source);
    llvm::SmallVector<uint32_t, 0> words;
    mlir::spirv::SerializationOptions options;
    options.emitSymbolName = false;
    check(mlir::spirv::serialize(*module->getOps<mlir::spirv::ModuleOp>().begin(), words, options)
              .succeeded());
    return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)};
  }

  std::string read_spirv(std::string_view code) {
    std::vector<uint32_t> words(code.size() / sizeof(uint32_t));
    std::memcpy(words.data(), code.data(), words.size() * sizeof(uint32_t));
    // MLIR cannot give every loop its structure back, so the blocks stay as they are.
    const auto module =
        mlir::spirv::deserialize(words, &context_, {.enableControlFlowStructurization = false});
    if (!module) fail(ErrorCode::unsupported, "MLIR cannot read this SPIR-V: {}", diagnostics_);
    return text_of(*module);
  }

  static std::string text_of(mlir::Operation* operation) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    operation->print(stream);
    return text + '\n';
  }

  /// The schedules write vectorized, unrolled code, so LLVM's optimizer is left out. That makes
  /// compiling several times faster.
  std::string to_machine_code(const std::string& source, llvm::TargetMachine& machine,
                              llvm::CodeGenFileType kind) {
    auto module = parse(source);
    const mlir::LLVMTypeConverter types(&context_);
    mlir::RewritePatternSet patterns(&context_);
    mlir::populateSCFToControlFlowConversionPatterns(patterns);
    mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
    mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
    mlir::populateMathToLLVMConversionPatterns(types, patterns);
    mlir::populateVectorToLLVMConversionPatterns(types, patterns);
    mlir::LLVMConversionTarget target(context_);
    target.addLegalDialect<mlir::NVVM::NVVMDialect>();
    convert(*module, target, std::move(patterns));

    llvm::LLVMContext llvm_context;
    const auto translated = mlir::translateModuleToLLVMIR(*module, llvm_context);
    check(translated != nullptr);
    translated->setTargetTriple(machine.getTargetTriple());
    translated->setDataLayout(machine.createDataLayout());
    for (llvm::Function& function : *translated) function.addFnAttr(llvm::Attribute::NoUnwind);
    llvm::SmallString<0> code;
    llvm::raw_svector_ostream stream(code);
    llvm::legacy::PassManager passes;
    check(!machine.addPassesToEmitFile(passes, stream, nullptr, kind));
    passes.run(*translated);
    return std::string(code);
  }

 private:
  void check(bool succeeded) {
    if (!succeeded)
      fail(ErrorCode::internal, "a kernel does not compile: {}", std::exchange(diagnostics_, {}));
  }

  /// A mix of SPIR-V and other dialects does not verify, so that waits until after the conversion.
  mlir::OwningOpRef<mlir::ModuleOp> parse(const std::string& source) {
    auto module =
        mlir::parseSourceString<mlir::ModuleOp>(source, mlir::ParserConfig(&context_, false));
    check(static_cast<bool>(module));
    return module;
  }

  void convert(mlir::ModuleOp module, mlir::ConversionTarget& target,
               mlir::RewritePatternSet patterns) {
    target.addLegalOp<mlir::ModuleOp>();
    mlir::ConversionConfig config;
    config.foldingMode = mlir::DialectConversionFoldingMode::Never;
    check(mlir::applyFullConversion(module, target, std::move(patterns), config).succeeded());
    check(mlir::verify(module).succeeded());
  }

  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
  std::string diagnostics_;
};

void register_targets() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeX86Disassembler();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeAArch64Disassembler();
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target,
                                                  std::string_view source = {}) {
  static std::once_flag registered;
  std::call_once(registered, register_targets);
  const bool arm = target.has("neon");
  llvm::Triple triple(arm ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu");
  if (target.backend == Backend::cuda) triple = llvm::Triple("nvptx64-nvidia-cuda");
  std::string problem;
  const llvm::Target* found = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!found) fail(ErrorCode::internal, "{}", problem);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  std::string processor =
      arm ? "generic" : target.architecture.substr(0, target.architecture.find('+'));
  // Only the kernels that need it are tied to that one architecture.
  if (source.find("wgmma") != std::string_view::npos) processor += 'a';
  return std::unique_ptr<llvm::TargetMachine>(found->createTargetMachine(
      triple, processor, target.has("vnni") ? "+avx512vnni,+fast-dpwssd" : "", options,
      llvm::Reloc::PIC_));
}

std::string list_instructions(llvm::StringRef section, const llvm::TargetMachine& machine) {
  const std::unique_ptr<void, void (*)(void*)> reader(
      LLVMCreateDisasm(machine.getTargetTriple().str().c_str(), nullptr, 0, nullptr, nullptr),
      LLVMDisasmDispose);
  if (!reader) fail(ErrorCode::internal, "LLVM has no disassembler for this architecture");
  std::vector<uint8_t> bytes(section.begin(), section.end());
  std::string text;
  for (std::size_t offset = 0; offset < bytes.size();) {
    std::array<char, 256> line{};
    const std::size_t size = LLVMDisasmInstruction(
        reader.get(), &bytes[offset], bytes.size() - offset, offset, line.data(), line.size());
    text += size == 0 ? fmt::format("{:6}:\t.byte\t{}\n", offset, bytes[offset])
                      : fmt::format("{:6}:{}\n", offset, line.data());
    offset += std::max<std::size_t>(size, 1);
  }
  return text;
}

template <typename T>
T from_object(llvm::Expected<T> value) {
  if (!value) fail(ErrorCode::unsupported, "{}", llvm::toString(value.takeError()));
  return std::move(*value);
}

}  // namespace

std::string lower(const std::string& source, const Target& target) {
  Lowering lowering(target.backend);
  if (target.backend == Backend::vulkan) return lowering.to_spirv(source);
  return lowering.to_machine_code(source, *make_machine(target, source),
                                  target.backend == Backend::cuda
                                      ? llvm::CodeGenFileType::AssemblyFile
                                      : llvm::CodeGenFileType::ObjectFile);
}

std::string lower_to_text(const std::string& source, const Target& target) {
  Lowering lowering(target.backend);
  if (target.backend == Backend::vulkan)
    return Lowering::text_of(*lowering.to_spirv_dialect(source));
  return lowering.to_machine_code(source, *make_machine(target, source),
                                  llvm::CodeGenFileType::AssemblyFile);
}

std::string disassemble(std::string_view code, const Target& target) {
  if (target.backend == Backend::cuda) return std::string(code.substr(0, code.find('\0')));
  if (target.backend == Backend::vulkan) return Lowering(target.backend).read_spirv(code);
  const auto object = from_object(llvm::object::ObjectFile::createObjectFile({code, "kernel"}));
  std::string text;
  for (const llvm::object::SectionRef& section : object->sections()) {
    if (section.isText())
      text += list_instructions(from_object(section.getContents()), *make_machine(target));
  }
  return text;
}

}  // namespace turnout::kernels
