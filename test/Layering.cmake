# Checks from the #include lines that each folder uses only the layers below it.
cmake_minimum_required(VERSION 3.25)

set(mlir "mlir/|llvm/|llvm-c/")
set(onnx "onnx/|google/protobuf/")
set(abi "gradc/abi[.]h")
set(layers "dialects/|interpreter/|passes/|codegen/|compiler/|support/|runtime/|train/|tools/|test/|gradc/")

set(dialects_may "${mlir}|dialects/")
set(interpreter_may "${dialects_may}|interpreter/")
set(passes_may "${dialects_may}|passes/")
set(codegen_may "${dialects_may}|codegen/|${abi}")
set(support_may "support/|runtime/platform/(Digits|Encodings|Files|Matrices|Paths|Process|UserFiles|Watch)[.]h|gradc/")
set(compiler_may "${codegen_may}|interpreter/|passes/|compiler/|${support_may}|${onnx}")
set(runtime_may "support/|runtime/|gradc/")
set(train_may "${support_may}|train/")
set(tools_may "${compiler_may}|${train_may}|tools/")
# The command line sees no more of the runtime than an application does.
set(tools/gradc_may "compiler/|support/|train/|tools/|gradc/")

foreach(folder dialects interpreter passes codegen compiler support runtime train tools tools/gradc)
  set(patterns *.h *.hpp *.cpp *.td)
  list(TRANSFORM patterns PREPEND ${ROOT}/${folder}/)
  file(GLOB_RECURSE files RELATIVE ${ROOT} ${patterns})
  foreach(file IN LISTS files)
    file(STRINGS ${ROOT}/${file} lines REGEX "^#? *include [<\"]")
    foreach(line IN LISTS lines)
      if(line MATCHES "[<\"](${layers}|${mlir}|${onnx}|[.][.]/)"
         AND NOT line MATCHES "[<\"](${${folder}_may})")
        message(SEND_ERROR "${file} may not have: ${line}")
      endif()
    endforeach()
  endforeach()
endforeach()
