// translate-kernels KERNELS.ll KERNELS.ptx FOLDER
//
// Compiles NVVM-level IR into the host library that the stand-in driver loads for that PTX.
#include "Kernels.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/PassInstrumentation.h>
#include <llvm/IR/ReplaceConstant.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar/ScalarizeMaskedMemIntrin.h>

using namespace llvm;

namespace gradc::emulator {
namespace {

[[noreturn]] void refuse(const Twine &message) {
  errs() << "translate-kernels: " << message << "\n";
  std::exit(1);
}

/// What kernels may call and the host's libraries lack.
constexpr const char *missingFunctions = R"(
define internal float @rsqrtf(float %x) {
  %root = call float @llvm.sqrt.f32(float %x)
  %y = fdiv float 1.0, %root
  ret float %y
}
define internal double @rsqrt(double %x) {
  %root = call double @llvm.sqrt.f64(double %x)
  %y = fdiv double 1.0, %root
  ret double %y
}
define hidden half @__truncsfbf2(float %x) {
  %bits = bitcast float %x to i32
  %high = lshr i32 %bits, 16
  %odd = and i32 %high, 1
  %bias = add i32 %odd, 32767
  %sum = add i32 %bits, %bias
  %rounded = lshr i32 %sum, 16
  %nan = fcmp uno float %x, %x
  %wide = select i1 %nan, i32 32767, i32 %rounded
  %narrow = trunc i32 %wide to i16
  %y = bitcast i16 %narrow to half
  ret half %y
}
define hidden half @__truncdfbf2(double %x) {
  %single = fptrunc double %x to float
  %y = call half @__truncsfbf2(float %single)
  ret half %y
})";

Constant *constantGlobal(Module &module, Constant *value, StringRef exportedName = "") {
  const auto linkage =
      exportedName.empty() ? GlobalValue::PrivateLinkage : GlobalValue::ExternalLinkage;
  return new GlobalVariable(module, value->getType(), true, linkage, value, exportedName);
}

Constant *table(Module &module, ArrayRef<Constant *> rows, StringRef exportedName = "") {
  return constantGlobal(module, ConstantStruct::getAnon(module.getContext(), rows), exportedName);
}

/// Rewrites one kernel so that it asks the emulator for all that a GPU would do.
class KernelTranslator {
public:
  KernelTranslator(Function &kernel, GlobalVariable &hooks)
      : kernel(kernel), module(*kernel.getParent()), hooks(hooks), builder(kernel.getContext()) {}

  /// Returns its `Kernel`.
  Constant *translate() {
    scalarizeMaskedAccesses();
    for (Instruction *instruction : to_vector(make_pointer_range(instructions(kernel))))
      rewrite(*instruction);
    const SmallVector<Constant *> shared = placeSharedVariables();
    const int64_t maxThreads = kernel.getFnAttributeAsParsedInteger("nvvm.maxntid", 1024);
    const int64_t requiredThreads = kernel.getFnAttributeAsParsedInteger("nvvm.reqntid", 0);
    Function *entry = makeEntry();
    return ConstantStruct::getAnon(
        {constantGlobal(module,
                        ConstantDataArray::getString(module.getContext(), kernel.getName())),
         entry, builder.getInt64(kernel.arg_size()), builder.getInt64(sites),
         builder.getInt64(waits), builder.getInt64(maxThreads), builder.getInt64(requiredThreads),
         builder.getInt64(shared.size()), table(module, shared)});
  }

private:
  void scalarizeMaskedAccesses() {
    FunctionAnalysisManager analyses;
    analyses.registerPass([] { return PassInstrumentationAnalysis(); });
    analyses.registerPass([] { return TargetIRAnalysis(); });
    analyses.registerPass([] { return DominatorTreeAnalysis(); });
    ScalarizeMaskedMemIntrinPass().run(kernel, analyses);
  }

  Value *callHook(size_t offset, Type *result, ArrayRef<Value *> arguments) {
    Value *slot = builder.CreateConstGEP1_64(builder.getInt8Ty(), &hooks, offset);
    SmallVector<Type *> types;
    for (Value *argument : arguments)
      types.push_back(argument->getType());
    return builder.CreateCall(FunctionType::get(result, types, false),
                              builder.CreateLoad(builder.getPtrTy(), slot), arguments);
  }

  Value *code(auto value) { return builder.getInt32(static_cast<int32_t>(value)); }

  void assume(Value *condition) {
    callHook(offsetof(Hooks, assume), builder.getVoidTy(),
             {builder.CreateZExt(condition, builder.getInt32Ty())});
  }

  static bool isPrivate(const Value *object) {
    const auto *global = dyn_cast<GlobalVariable>(object);
    return isa<AllocaInst>(object) || (global != nullptr && global->isConstant());
  }

  void redirect(Use &pointer, Value *bytes, Align alignment, bool writes) {
    SmallVector<const Value *> objects;
    getUnderlyingObjects(pointer, objects, nullptr, 0);
    if (all_of(objects, isPrivate))
      return;
    Type *i64 = builder.getInt64Ty();
    Value *host = callHook(offsetof(Hooks, access), pointer->getType(),
                           {code(sites++), builder.CreatePtrToInt(pointer, i64),
                            builder.CreateZExt(bytes, i64), builder.getInt64(alignment.value()),
                            code(pointer->getType()->getPointerAddressSpace()), code(writes)});
    pointer.set(host);
  }

  void rewrite(Instruction &instruction) {
    builder.SetInsertPoint(&instruction);
    const auto bytesOf = [&](Value *value) {
      return builder.getInt64(module.getDataLayout().getTypeStoreSize(value->getType()));
    };
    if (instruction.isAtomic()) {
      refuse(kernel.getName() + " has an atomic instruction, which is not emulated");
    } else if (auto *load = dyn_cast<LoadInst>(&instruction)) {
      redirect(load->getOperandUse(0), bytesOf(load), load->getAlign(), false);
    } else if (auto *store = dyn_cast<StoreInst>(&instruction)) {
      redirect(store->getOperandUse(1), bytesOf(store->getValueOperand()), store->getAlign(), true);
    } else if (auto *fill = dyn_cast<MemIntrinsic>(&instruction)) {
      if (auto *copy = dyn_cast<MemTransferInst>(fill))
        redirect(copy->getRawSourceUse(), copy->getLength(), copy->getSourceAlign().valueOrOne(),
                 false);
      redirect(fill->getRawDestUse(), fill->getLength(), fill->getDestAlign().valueOrOne(), true);
    } else if (auto *call = dyn_cast<CallInst>(&instruction)) {
      rewriteCall(*call);
    }
  }

  void rewriteCall(CallInst &call) {
    const Function *callee = call.getCalledFunction();
    if (callee == nullptr || !callee->isDeclaration())
      refuse(kernel.getName() + " has inline assembly or a call that was not inlined");
    StringRef name = callee->getName();
    if (name.consume_front("__nv_")) {
      call.setCalledFunction(module.getOrInsertFunction(name, call.getFunctionType()));
    } else if (name == "llvm.assume") {
      assume(call.getArgOperand(0));
    } else if (name.consume_front("llvm.nvvm.")) {
      call.replaceAllUsesWith(replacementOf(call, name));
      call.eraseFromParent();
    } else if (!callee->isIntrinsic() || call.getMemoryEffects().doesAccessArgPointees()) {
      if (!call.isLifetimeStartOrEnd())
        refuse(kernel.getName() + " calls " + name + ", which is not emulated");
    }
  }

  Value *replacementOf(CallInst &call, StringRef name) {
    Type *i32 = builder.getInt32Ty();
    // Both lists are in the order of their enums.
    for (auto [i, special] : enumerate(std::array{"tid", "ctaid", "ntid", "nctaid"}))
      if (name == std::string("read.ptx.sreg.") + special + ".x")
        return callHook(offsetof(Hooks, read), i32, {code(i)});
    for (auto [i, mode] : enumerate(std::array{"bfly", "idx", "up", "down"})) {
      const std::string stem = std::string("shfl.sync.") + mode;
      if (name != stem + ".i32" && name != stem + ".f32")
        continue;
      waits = true;
      Value *value = builder.CreateBitCast(call.getArgOperand(1), i32);
      value = callHook(offsetof(Hooks, shuffle), i32,
                       {code(sites++), code(i), call.getArgOperand(0), value, call.getArgOperand(2),
                        call.getArgOperand(3)});
      return builder.CreateBitCast(value, call.getType());
    }
    // In the order of MatrixOp.
    for (auto [i, stem] : enumerate(std::array{
             "ldmatrix.sync.aligned.m8n8.x4.b16", "ldmatrix.sync.aligned.m8n8.x4.trans.b16",
             "mma.m16n8k16.row.col.bf16", "mma.m16n8k8.row.col.tf32"}))
      if (name.starts_with(stem))
        return replacementOf(call, static_cast<MatrixOp>(i));
    const auto address = [&](unsigned i) {
      return builder.CreatePtrToInt(call.getArgOperand(i), builder.getInt64Ty());
    };
    if (name == "cp.async.cg.shared.global.16")
      return callHook(offsetof(Hooks, startCopy), builder.getVoidTy(),
                      {code(sites++), address(0), address(1)});
    if (name == "cp.async.wait.all")
      return callHook(offsetof(Hooks, awaitCopies), builder.getVoidTy(), {});
    if (name == "ex2.approx.ftz.f32")
      return builder.CreateUnaryIntrinsic(Intrinsic::exp2, call.getArgOperand(0));
    if (name != "barrier.cta.sync.aligned.all")
      refuse(kernel.getName() + " calls llvm.nvvm." + name + ", which is not emulated");
    waits = true;
    return callHook(offsetof(Hooks, barrier), builder.getVoidTy(),
                    {code(sites++), call.getArgOperand(0)});
  }

  Value *replacementOf(CallInst &call, MatrixOp op) {
    waits = true;
    if (matrixWords == nullptr)
      matrixWords = IRBuilder<>(&kernel.getEntryBlock().front())
                        .CreateAlloca(builder.getInt32Ty(), builder.getInt32(mostMatrixWords));
    if (call.arg_size() == 1) {
      constexpr int64_t rowBytes = 16;
      redirect(call.getArgOperandUse(0), builder.getInt64(rowBytes), Align(rowBytes), false);
      builder.CreateStore(
          builder.CreateLoad(ArrayType::get(builder.getInt32Ty(), 4), call.getArgOperand(0)),
          matrixWords);
    } else {
      for (auto [i, operand] : enumerate(call.args()))
        builder.CreateStore(operand,
                            builder.CreateConstGEP1_64(builder.getInt32Ty(), matrixWords, i));
    }
    callHook(offsetof(Hooks, matrix), builder.getVoidTy(), {code(sites++), code(op), matrixWords});
    return builder.CreateLoad(call.getType(), matrixWords);
  }

  /// Each variable gets the alignment that it asks for and no more.
  SmallVector<Constant *> placeSharedVariables() {
    SmallVector<Constant *> rows;
    const auto isHere = [&](Use &use) {
      auto *user = dyn_cast<Instruction>(use.getUser());
      return user != nullptr && user->getFunction() == &kernel;
    };
    for (GlobalVariable &variable : module.globals()) {
      if (variable.getAddressSpace() != static_cast<unsigned>(Space::Shared) ||
          none_of(variable.uses(), isHere))
        continue;
      const DataLayout &layout = module.getDataLayout();
      Type *type = variable.getValueType();
      Constant *address =
          builder.getInt64(sharedAddress(rows.size()) +
                           variable.getAlign().value_or(layout.getABITypeAlign(type)).value());
      variable.replaceUsesWithIf(ConstantExpr::getIntToPtr(address, variable.getType()), isHere);
      rows.push_back(
          ConstantStruct::getAnon({address, builder.getInt64(layout.getTypeAllocSize(type))}));
    }
    return rows;
  }

  /// Unpacks the parameters, and checks the alignment that the kernel takes them to have.
  Function *makeEntry() {
    Type *i64 = builder.getInt64Ty();
    auto *entry =
        Function::Create(FunctionType::get(builder.getVoidTy(), builder.getPtrTy(), false),
                         GlobalValue::InternalLinkage, "entry", module);
    builder.SetInsertPoint(BasicBlock::Create(module.getContext(), "", entry));
    SmallVector<Value *> arguments;
    for (Argument &parameter : kernel.args()) {
      Value *value = builder.CreateLoad(
          i64, builder.CreateConstGEP1_64(i64, entry->getArg(0), parameter.getArgNo()));
      if (parameter.getType()->isPointerTy()) {
        if (const MaybeAlign alignment = parameter.getParamAlign())
          assume(builder.CreateIsNull(builder.CreateAnd(value, alignment->value() - 1)));
        value = builder.CreateIntToPtr(value, parameter.getType());
      } else if (parameter.getType() != i64) {
        refuse(kernel.getName() + " has a parameter that is neither an i64 nor a pointer");
      }
      arguments.push_back(value);
    }
    kernel.setCallingConv(CallingConv::C);
    kernel.setLinkage(GlobalValue::InternalLinkage);
    kernel.setAttributes({});
    builder.CreateCall(&kernel, arguments);
    builder.CreateRetVoid();
    // A fault leaves the kernel as an exception.
    kernel.setUWTableKind(UWTableKind::Sync);
    entry->setUWTableKind(UWTableKind::Sync);
    return entry;
  }

  Function &kernel;
  Module &module;
  GlobalVariable &hooks;
  IRBuilder<> builder;
  Value *matrixWords = nullptr;
  int32_t sites = 0;
  bool waits = false;
};

void translate(Module &module) {
  SmallVector<GlobalVariable *> shared;
  for (GlobalVariable &variable : module.globals())
    if (variable.getAddressSpace() == static_cast<unsigned>(Space::Shared))
      shared.push_back(&variable);
  convertUsersOfConstantsToInstructions(SmallVector<Constant *>(shared.begin(), shared.end()));

  Type *hooksType = ArrayType::get(PointerType::get(module.getContext(), 0), sizeof(Hooks) / 8);
  auto *hooks = cast<GlobalVariable>(module.getOrInsertGlobal(hooksSymbol, hooksType));
  hooks->setInitializer(Constant::getNullValue(hooksType));
  SmallVector<Constant *> rows;
  for (Function *function : to_vector(make_pointer_range(module)))
    if (function->getCallingConv() == CallingConv::PTX_Kernel)
      rows.push_back(KernelTranslator(*function, *hooks).translate());
  rows.push_back(ConstantPointerNull::get(PointerType::get(module.getContext(), 0)));
  table(module, rows, kernelsSymbol);
  for (GlobalVariable *variable : shared)
    if (variable->use_empty())
      variable->eraseFromParent();
}

/// The IR is optimised already, and the hooks take most of the time, so this does the least it can.
void writeObject(Module &module, const std::string &path) {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  const Triple triple("x86_64-unknown-linux-gnu");
  std::string problem;
  const std::unique_ptr<TargetMachine> machine(TargetRegistry::lookupTarget(triple, problem)
                                                   ->createTargetMachine(triple, "x86-64-v2", "",
                                                                         {}, Reloc::PIC_, {},
                                                                         CodeGenOptLevel::None));
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  if (verifyModule(module, &errs()))
    refuse("the translation is not valid");
  std::error_code error;
  raw_fd_ostream file(path, error);
  legacy::PassManager passes;
  if (error || machine->addPassesToEmitFile(passes, file, nullptr, CodeGenFileType::ObjectFile))
    refuse("cannot write " + path);
  passes.run(module);
}

std::string contentsOf(const char *path) {
  const auto buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    refuse(Twine("cannot read ") + path);
  return (*buffer)->getBuffer().str();
}

} // namespace
} // namespace gradc::emulator

int main(int count, char **words) {
  using namespace gradc::emulator;
  if (count != 4)
    refuse("usage: translate-kernels KERNELS.ll KERNELS.ptx FOLDER");
  LLVMContext context;
  SMDiagnostic diagnostic;
  const auto module =
      parseAssemblyString(contentsOf(words[1]) + missingFunctions, diagnostic, context);
  if (!module) {
    diagnostic.print(words[1], errs());
    return 1;
  }
  translate(*module);
  const std::string library = std::string(words[3]) + "/" + libraryName(contentsOf(words[2]));
  const std::string object = library + ".o";
  writeObject(*module, object);
  const int status = sys::ExecuteAndWait(
      C_COMPILER, {C_COMPILER, "-shared", "-Wl,-z,defs", object, "-lm", "-o", library});
  return sys::fs::remove(object) || status != 0 ? 1 : 0;
}
