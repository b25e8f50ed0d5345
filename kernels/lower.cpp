// The only file that includes MLIR or LLVM, whose headers are slow to compile.
#include "kernels/lower.h"

#include <llvm-c/Disassembler.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/PrettyStackTrace.h>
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

#include "backends/cpu/processor.h"
#include "backends/cuda/cuda_device.h"
#include "base/process.h"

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

/// LLVM would end the process on it.
struct FatalError : Error {
  using Error::Error;
};

void start_llvm() {
  // This LLVM is linked in and hidden, so the handlers concern no other in the process.
  llvm::install_fatal_error_handler([](void*, const char* reason, bool) {
    const std::string_view text = reason;
    throw FatalError(ErrorCode::internal,
                     fmt::format("a kernel does not compile: {}", text.substr(0, text.find('\n'))));
  });
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) {
    throw FatalError(ErrorCode::out_of_memory, "there is too little memory to compile a kernel");
  });
  // Strength reduction would search a whole block for each address, which doubles the time for PTX.
  // It looks for arithmetic that may not wrap around, and all of ours may.
  const std::array options = {"turnout", "-enable-poison-reuse-guard=false"};
  llvm::cl::ParseCommandLineOptions(options.size(), options.data(), "", &llvm::nulls());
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

/// A GPU also runs the PTX of earlier ones. One that LLVM does not know gets that of the first of
/// its generation, or of an earlier generation.
std::string known_gpu(const llvm::Target& compiler, const llvm::Triple& triple, int capability) {
  const std::unique_ptr<llvm::MCSubtargetInfo> known(
      compiler.createMCSubtargetInfo(triple, "", ""));
  while (capability > oldest_capability &&
         !known->isCPUStringValid(fmt::format("sm_{}", capability)))
    capability = (capability - 1) / 10 * 10;
  return fmt::format("sm_{}", capability);
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target) {
  const bool arm = target.has("neon");
  llvm::Triple triple(arm ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu");
  if (target.descriptor().code == CodeFormat::ptx) triple = llvm::Triple("nvptx64-nvidia-cuda");
  std::string problem;
  const llvm::Target* found = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!found) fail(ErrorCode::internal, "{}", problem);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  std::string processor(arm ? "generic" : cpu::level_of(target.architecture));
  std::string features;  // a CPU's kernel names its own extensions
  if (target.descriptor().code == CodeFormat::ptx) {
    const int capability = capability_of(target.architecture);
    processor = known_gpu(*found, triple, capability);
    // LLVM writes the oldest PTX that knows the GPU, which for these has no `shfl.sync`.
    if (capability < 70) features = "+ptx60";
    if (target.architecture.ends_with('a')) {
      processor += 'a';
      features = "+ptx84";  // the first whose wgmma takes u8 by i8
    }
  }
  return std::unique_ptr<llvm::TargetMachine>(
      found->createTargetMachine(triple, processor, features, options, llvm::Reloc::PIC_));
}

/// It owns all that LLVM and MLIR work on, so that this can be abandoned at once.
class Lowering {
 public:
  explicit Lowering(CodeFormat format) {
    context_.loadDialect<mlir::arith::ArithDialect, mlir::math::MathDialect, mlir::scf::SCFDialect,
                         mlir::vector::VectorDialect>();
    if (format == CodeFormat::spirv) {
      context_.loadDialect<mlir::spirv::SPIRVDialect>();
    } else {
      context_.loadDialect<mlir::LLVM::LLVMDialect, mlir::cf::ControlFlowDialect>();
      mlir::registerBuiltinDialectTranslation(context_);
      mlir::registerLLVMDialectTranslation(context_);
    }
    if (format == CodeFormat::ptx) {
      context_.loadDialect<mlir::NVVM::NVVMDialect>();
      mlir::registerNVVMDialectTranslation(context_);
    }
    context_.getDiagEngine().registerHandler([this](mlir::Diagnostic& diagnostic) {
      if (diagnostics_.empty()) diagnostics_ = diagnostic.str();
    });
    llvm_context_.setDiagnosticHandlerCallBack(note_error, this);
  }

  mlir::ModuleOp to_spirv_dialect(const std::string& source) {
    mlir::ModuleOp module = parse(source);
    const auto environment = mlir::spirv::lookupTargetEnv(module);
    const mlir::SPIRVTypeConverter types(environment);
    mlir::ScfToSPIRVContext loops;
    mlir::RewritePatternSet patterns(&context_);
    mlir::arith::populateArithToSPIRVPatterns(types, patterns);
    mlir::populateMathToSPIRVPatterns(types, patterns);
    mlir::populateVectorToSPIRVPatterns(types, patterns);
    mlir::populateSCFToSPIRVPatterns(types, loops, patterns);
    convert(module, *mlir::SPIRVConversionTarget::get(environment), std::move(patterns));

    // Without this a driver may reassociate, which undoes the math functions' exact steps.
    module.walk([&](mlir::Operation* operation) {
      namespace spirv = mlir::spirv;
      if (mlir::isa<spirv::FAddOp, spirv::FSubOp, spirv::FMulOp, spirv::FDivOp, spirv::FConvertOp>(
              operation)) {
        operation->setAttr("no_contraction", mlir::UnitAttr::get(&context_));
      }
    });
    module.walk(keep_shape_around_matrices);
    return module;
  }

  std::string to_spirv(const std::string& source) {
    mlir::ModuleOp module = to_spirv_dialect(source);
    llvm::SmallVector<uint32_t, 0> words;
    mlir::spirv::SerializationOptions options;
    options.emitSymbolName = false;
    check(mlir::spirv::serialize(*module.getOps<mlir::spirv::ModuleOp>().begin(), words, options)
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
  std::string to_machine_code(const std::string& source, const Target& wanted,
                              llvm::CodeGenFileType kind) {
    machine_ = make_machine(wanted);
    mlir::ModuleOp module = parse(source);
    const mlir::LLVMTypeConverter types(&context_);
    mlir::RewritePatternSet patterns(&context_);
    mlir::populateSCFToControlFlowConversionPatterns(patterns);
    mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
    mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
    mlir::populateMathToLLVMConversionPatterns(types, patterns);
    mlir::populateVectorToLLVMConversionPatterns(types, patterns);
    mlir::LLVMConversionTarget target(context_);
    target.addLegalDialect<mlir::NVVM::NVVMDialect>();
    convert(module, target, std::move(patterns));

    translated_ = mlir::translateModuleToLLVMIR(module, llvm_context_);
    check(translated_ != nullptr);
    translated_->setTargetTriple(machine_->getTargetTriple());
    translated_->setDataLayout(machine_->createDataLayout());
    for (llvm::Function& function : *translated_) function.addFnAttr(llvm::Attribute::NoUnwind);
    check(!machine_->addPassesToEmitFile(passes_, stream_, nullptr, kind));
    passes_.run(*translated_);
    check(!has_llvm_error_);
    return std::string(code_);
  }

 private:
  /// Without a handler, LLVM prints an error and exits.
  static void note_error(const llvm::DiagnosticInfo* diagnostic, void* self) {
    auto& lowering = *static_cast<Lowering*>(self);
    if (diagnostic->getSeverity() != llvm::DS_Error ||
        std::exchange(lowering.has_llvm_error_, true))
      return;
    std::string text;
    llvm::raw_string_ostream stream(text);
    llvm::DiagnosticPrinterRawOStream printer(stream);
    diagnostic->print(printer);
    lowering.diagnostics_ = text.substr(0, text.find('\n'));
  }

  void check(bool succeeded) {
    if (!succeeded)
      fail(ErrorCode::internal, "a kernel does not compile: {}", std::exchange(diagnostics_, {}));
  }

  /// A mix of SPIR-V and other dialects does not verify, so that waits until after the conversion.
  mlir::ModuleOp parse(const std::string& source) {
    module_ = mlir::parseSourceString<mlir::ModuleOp>(source, mlir::ParserConfig(&context_, false));
    check(static_cast<bool>(module_));
    return *module_;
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
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::LLVMContext llvm_context_;
  std::unique_ptr<llvm::Module> translated_;
  llvm::SmallString<0> code_;
  llvm::raw_svector_ostream stream_{code_};
  llvm::legacy::PassManager passes_;
  std::string diagnostics_;
  bool has_llvm_error_ = false;
};

template <typename Action>
std::string with_lowering(const Target& target, Action action) {
  const Busy busy;  // LLVM has locks and globals of its own
  static std::once_flag started;
  std::call_once(started, start_llvm);
  const void* const trace = llvm::SavePrettyStackState();
  auto lowering = std::make_unique<Lowering>(target.descriptor().code);
  try {
    return action(*lowering);
  } catch (const FatalError& error) {
    // LLVM is built without exceptions. It has left its work half done, and unfit to destroy.
    std::ignore = lowering.release();
    llvm::RestorePrettyStackState(trace);
    throw Error(error.code(), error.what());
  }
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
  return with_lowering(target, [&](Lowering& lowering) {
    if (target.descriptor().code == CodeFormat::spirv) return lowering.to_spirv(source);
    return lowering.to_machine_code(source, target,
                                    target.descriptor().code == CodeFormat::ptx
                                        ? llvm::CodeGenFileType::AssemblyFile
                                        : llvm::CodeGenFileType::ObjectFile);
  });
}

std::string lower_to_text(const std::string& source, const Target& target) {
  return with_lowering(target, [&](Lowering& lowering) {
    if (target.descriptor().code == CodeFormat::spirv)
      return Lowering::text_of(lowering.to_spirv_dialect(source));
    return lowering.to_machine_code(source, target, llvm::CodeGenFileType::AssemblyFile);
  });
}

std::string disassemble(std::string_view code, const Target& target) {
  if (target.descriptor().code == CodeFormat::ptx)
    return std::string(code.substr(0, code.find('\0')));
  return with_lowering(target, [&](Lowering& lowering) {
    if (target.descriptor().code == CodeFormat::spirv) return lowering.read_spirv(code);
    const auto object = from_object(llvm::object::ObjectFile::createObjectFile({code, "kernel"}));
    std::string text;
    for (const llvm::object::SectionRef& section : object->sections()) {
      if (section.isText())
        text += list_instructions(from_object(section.getContents()), *make_machine(target));
    }
    return text;
  });
}

}  // namespace turnout::kernels
