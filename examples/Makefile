# Builds train.c without CMake. It needs gradc on the PATH, and gradc.pc on the PKG_CONFIG_PATH.
MODEL_FLAGS = --loss cross-entropy --dim batch=1..64
RUNTIME = gradc

example-c: train.c cnn/cnn.o
	$(CC) $(CFLAGS) -Icnn -DCNN_WEIGHTS='"cnn/cnn.safetensors"' $^ -o $@ $(LDFLAGS) \
	  $(shell pkg-config --cflags --libs $(RUNTIME))

cnn/cnn.o: cnn.onnx cnn/flags
	gradc compile $< -o cnn --name cnn --depfile cnn/cnn.d $(MODEL_FLAGS)

# This file changes only when the flags do.
cnn/flags: FORCE
	@mkdir -p cnn
	@printf '%s\n' $(MODEL_FLAGS) | cmp -s - $@ || printf '%s\n' $(MODEL_FLAGS) > $@

clean:
	rm -rf example-c cnn

.PHONY: clean FORCE
.DELETE_ON_ERROR:
-include cnn/cnn.d
