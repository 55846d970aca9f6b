/* The contract between a compiled object and the runtime. Applications use <gradc/gradc.h>.
 *
 * Every structure is append-only. Those that an object defines start with their size, so a newer
 * runtime can tell which fields an older object has. That size ends with their last field. Each
 * has the layout that the target's C gives it, and only pointers differ in width. */
#ifndef GRADC_ABI_H
#define GRADC_ABI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Raised when objects start to need something that an older runtime does not provide.
 * Objects of version 2 update by gradc_abi_rates, and may have a loss of several parts.
 * Those of version 3 may have computed dimensions and features, and "train" heeds `weighted`.
 * Those of version 4 may call `page`. */
#define GRADC_ABI_VERSION 4

/* Arenas, parameters and optimizer state are fastest at this alignment. Correctness needs only the
 * alignment of the element type. */
#define GRADC_ABI_ALIGNMENT 64

/* Kernels for a device load and store this many bytes at once, and need that alignment. */
#define GRADC_ABI_DEVICE_ALIGNMENT 16

/* A named dimension whose extent is chosen on each call. */
typedef struct gradc_abi_dimension {
  int64_t size;
  const char *name;
  int64_t min;
  int64_t max;
} gradc_abi_dimension;

/* Values of gradc_abi_tensor.dimensions other than an index into gradc_program.dimensions. */
enum {
  GRADC_ABI_AXIS_FIXED = -1,   /* always max_shape[axis] */
  GRADC_ABI_AXIS_DERIVED = -2, /* computed from the named dimensions by resolve_shapes */
  GRADC_ABI_AXIS_COMPUTED = -3 /* of an output: it depends on data, and resolve_outputs gives it */
};

enum {
  /* An input, output or parameter that has a gradient. Such a parameter is trainable. */
  GRADC_ABI_HAS_GRADIENT = 1,
  /* An input that only the loss reads, so "infer" runs without it. */
  GRADC_ABI_LOSS_ONLY = 2,
  /* A parameter that training updates without a gradient, such as a running mean. */
  GRADC_ABI_STATISTIC = 4,
  /* A parameter that the compiler computed. The ONNX model has no initializer of its name. */
  GRADC_ABI_GENERATED = 8,
  /* An embedding table whose gradient is kept as touched rows: gradient_rows holds their numbers
   * in rising order, and gradients holds one row of sums for each.
   *
   * "train" and "partial" overwrite both with this call's rows alone, whatever `accumulate` says.
   * They write max_rows numbers, of which the unused ones at the end are -1. "gradient_norm" and
   * "optimize" read any number of rows. The counts follow the named dimensions in
   * gradc_abi_frame.dimensions, one for each such parameter in order. */
  GRADC_ABI_ROW_SPARSE = 16,
  /* An input of signed integers that a caller may leave out. The runtime then hands over the lowest
   * value of its type throughout, which the program replaces with what it derives. */
  GRADC_ABI_OPTIONAL = 32,
  /* An input that "train" and "step", or "evaluate", read only through their features. */
  GRADC_ABI_BEHIND_TRAINING_FEATURES = 64,
  GRADC_ABI_BEHIND_EVALUATION_FEATURES = 128,
  /* A frozen parameter that is worth reading in place from a mapped file. */
  GRADC_ABI_MAPPED = 256
};

/* Indices into the tables of features. */
enum { GRADC_ABI_TRAINING_FEATURES = 0, GRADC_ABI_EVALUATION_FEATURES = 1 };

/* The element type codes of DLPack. A bool takes eight bits and is 0 or 1. */
enum {
  GRADC_ABI_INT = 0,
  GRADC_ABI_UINT = 1,
  GRADC_ABI_FLOAT = 2,
  GRADC_ABI_BFLOAT = 4,
  GRADC_ABI_BOOL = 6
};

/* How a parameter came to be, where a checkpoint of version 1 has other tensors in its place. */
typedef struct gradc_abi_lineage {
  int64_t size;
  /* Whether such a checkpoint may lack it. It then takes the first tensor of `former_names` that
   * fits. Otherwise it takes the `initial` doubles, repeated to its size, or else stays. */
  int64_t may_be_absent;
  int64_t former_count;
  const char *const *former_names;
  int64_t initial_count;
  const void *initial; /* of any alignment */
  /* The tensors of the ONNX model that are copies of it, perhaps transposed. */
  int64_t copy_count;
  const char *const *copies;
} gradc_abi_lineage;

/* An input, output or parameter. Inputs and outputs are dense and row-major at their extents in
 * the call. A gradient has the type and layout of its tensor. Moments have the layout of their
 * parameter, and are float64 for a float64 parameter and float32 for any other. */
typedef struct gradc_abi_tensor {
  int64_t size;
  const char *name;
  int64_t type_code;
  int64_t type_bits;
  int64_t flags;
  int64_t rank;
  const int64_t *max_shape;
  const int64_t *dimensions;
  /* The ONNX axes from outermost to innermost in memory. Only parameters are ever permuted. */
  const int64_t *storage_order;
  int64_t max_rows;                 /* that one call touches, with GRADC_ABI_ROW_SPARSE */
  const gradc_abi_lineage *lineage; /* may be null */
  const char *author;               /* what the model's author calls it; may be null or empty */
  uint64_t initial_digest; /* of a frozen parameter in NAME.safetensors, or 0 if it is not known */
} gradc_abi_tensor;

/* Values that the runtime chooses for each call. */
typedef struct gradc_abi_settings {
  int64_t random_key;    /* differs for each training step; selects the dropout masks */
  double loss_scale;     /* the gradient of the loss that the backward pass starts from */
  double gradient_scale; /* multiplies the stored gradients in "optimize" */
  double learning_rate;
  double weight_decay;
  double beta1;
  double beta2;
  double epsilon;
  double correction1; /* 1 - beta1^t, or 1 without bias correction */
  double correction2;
  double momentum;
  uint8_t nesterov;
  uint8_t accumulate; /* 1 adds to the parameter gradients; 0 ignores what they hold */
  uint8_t weighted;   /* 1 multiplies loss_scale by the loss_weight of this call, in "train" */
} gradc_abi_settings;

/* All that the update of one parameter takes from the learning rate. Kernels only load these, so a
 * rate of its own costs a parameter nothing. */
typedef struct gradc_abi_rates {
  double step; /* the rate; for AdamW, times sqrt(correction2) / correction1 */
  double kept; /* 1 - rate * weight_decay */
  float narrow_step;
  float narrow_kept;
} gradc_abi_rates;

/* One of the means that a loss adds up. A call with a loss writes the first two fields. */
typedef struct gradc_abi_loss_part {
  double loss;
  double weight; /* what it is a mean over */
  double scale;  /* its gradient, on top of loss_scale */
} gradc_abi_loss_part;

/* Scalars that a call leaves for the runtime. */
typedef struct gradc_abi_results {
  double loss;
  double loss_weight;   /* what the loss is a mean over, such as the valid labels; 1 for a sum */
  double gradient_norm; /* the L2 norm of all parameter gradients together */
  int64_t witness;      /* the value that made a check fail */
  int64_t status;       /* on a device, what a failed check makes of the partition's result */
} gradc_abi_results;

typedef struct gradc_abi_frame gradc_abi_frame;

/* One worker's share of a kernel. Shares are independent, and the result does not depend on how
 * many there are. `scratch` is worker_bytes of memory that no other running share uses. */
typedef void (*gradc_abi_task)(const void *closure, int64_t worker, int64_t workers, void *scratch);

/* c = a * b for each of `batches`, in the terms of a column-major BLAS: c is m by n, and the sum
 * has k terms. Leading dimensions and strides are in elements, and all three have one float type.
 */
typedef struct gradc_abi_product {
  int64_t type_code, type_bits;
  int64_t transpose_a, transpose_b;
  int64_t m, n, k, batches; /* k may be 0, and the others are at least 1 */
  const void *a, *b;
  void *c;
  int64_t leading_a, leading_b, leading_c;
  int64_t stride_a, stride_b, stride_c;
} gradc_abi_product;

/* Whether a product is added to what c holds. */
enum {
  GRADC_ABI_REPLACES = 0,
  GRADC_ABI_ADDS = 1,
  GRADC_ABI_ACCUMULATES = 2 /* as gradc_abi_settings.accumulate says */
};

typedef struct gradc_abi_fused_product {
  gradc_abi_product product; /* its type is that of a and b */
  int64_t result_bits;       /* of c and the bias: type_bits, or 32 for a narrower type */
  const void *bias;          /* null, or m elements that each column gets; k is then at least 1 */
  int64_t combination;
} gradc_abi_fused_product;

enum { GRADC_ABI_OUTPUT_FORM = 0, GRADC_ABI_INPUT_FORM = 1, GRADC_ABI_FILTER_FORM = 2 };

/* A convolution, or its transpose with respect to the input or the filter. The three tensors are
 * dense, with axis 1 innermost. Any extent may be 0. */
typedef struct gradc_abi_convolution {
  int64_t type_code, type_bits;
  int64_t form;    /* the tensor that is computed from the other two */
  int64_t spatial; /* 2 or 3 */
  /* These two are for the output, the input and the filter. Shapes are in the order of ONNX. */
  int64_t shapes[3][5];
  void *tensors[3];
  int64_t strides[3], dilations[3], pads[3];
  void *workspace; /* may be null */
  int64_t workspace_bytes;
} gradc_abi_convolution;

/* What a program for a device asks of the runtime, all in order on one stream. None of these
 * reports a failure: the runtime keeps the first, and ignores the calls after it. */
typedef struct gradc_abi_device {
  /* Runs one of gradc_abi_device_code.kernels on a grid and blocks of one dimension. Each
   * parameter of a kernel is eight bytes. `blocks` is at least 1. */
  void (*launch)(const gradc_abi_frame *frame, int64_t kernel, int64_t blocks, int64_t threads,
                 const int64_t *parameters, int64_t parameter_count);
  /* Only objects of version 1 call this. */
  void (*multiply)(const gradc_abi_frame *frame, const gradc_abi_product *product);
  /* Waits for the stream, and returns the byte at an address on the device. */
  int64_t (*read_byte)(const gradc_abi_frame *frame, const void *address);
  void (*multiply_fused)(const gradc_abi_frame *frame, const gradc_abi_fused_product *product);
  void (*convolve)(const gradc_abi_frame *frame, const gradc_abi_convolution *convolution);
  /* Says that no later work of this partition changes `results` or `loss_parts`. The runtime may
   * then return to its caller while that work runs. */
  void (*report)(const gradc_abi_frame *frame);
  /* If a check has failed, the runtime ignores the calls after this. A library cannot look at the
   * status as a kernel does. */
  void (*confirm)(const gradc_abi_frame *frame);
  /* Like read_byte, for an int64_t. */
  int64_t (*read_word)(const gradc_abi_frame *frame, const void *address);
} gradc_abi_device;

/* What a partition says of some bytes of a mapped parameter: that they should be read from the disk
 * for later, that they and no others should be resident now, or that they no longer should. */
enum { GRADC_ABI_FORESEE = 0, GRADC_ABI_FETCH = 1, GRADC_ABI_RELEASE = 2 };

/* Everything that one call reads and writes. The object itself holds no state. Each table is
 * indexed like the tensors it belongs to, and entries that a call does not use may be null. Every
 * field is a pointer. */
struct gradc_abi_frame {
  /* The named ones, the counts of stored rows, and then room for the computed ones. Partitions
   * write those, and later partitions of the same run need them unchanged. */
  int64_t *dimensions;
  void *const *inputs;
  void *const *outputs;
  void *const *input_gradients;
  void *const *output_gradients;
  void *const *parameters;
  void *const *gradients;
  void *const *first_moments; /* AdamW's m, or SGD's momentum buffer; zero before the first step */
  void *const *second_moments;
  const gradc_abi_settings *settings;
  gradc_abi_results *results;
  void *saved;   /* saved_bytes that carry values from one partition to the next */
  void *scratch; /* scratch_bytes that hold nothing between partitions */
  /* Runs task once for each worker, with between 1 and max_workers workers, and waits for all. */
  void (*parallel)(const gradc_abi_frame *frame, gradc_abi_task task, const void *closure,
                   int64_t max_workers);
  /* If not null, called after each kernel with its launch number in the compiled folder. */
  void (*trace)(const gradc_abi_frame *frame, int64_t launch);
  void *runtime;              /* not used by the object */
  void *const *gradient_rows; /* int64_t, for parameters with GRADC_ABI_ROW_SPARSE */
  /* Runs one of gradc_program.host_calls, and returns 0 unless it failed. `data` is indexed like
   * the call's tensors, and `extents` holds the shapes of those that are present, one after
   * another. */
  int64_t (*host)(const gradc_abi_frame *frame, int64_t call, void *const *data,
                  const int64_t *extents);
  /* For a program with device code. The frame, its tables and `dimensions` are then still in host
   * memory, but all tensors, `settings`, `results`, the arenas and the data of host calls are on
   * the device, and tensors and arenas start at multiples of GRADC_ABI_DEVICE_ALIGNMENT. A check
   * does not return from its partition. It sets results->status if that is 0, and no later kernel
   * then changes a parameter, gradient or moment. */
  const gradc_abi_device *device;
  const void *constants; /* a copy of gradc_abi_device_code.constants on the device */
  /* On a device, these two are there too. */
  const gradc_abi_rates *rates; /* indexed like the parameters; only for entries that update */
  gradc_abi_loss_part *loss_parts;
  void *const *features; /* indexed like gradc_program.features */
  /* Only a program with a memory budget calls this. It changes no value. */
  void (*page)(const gradc_abi_frame *frame, int64_t action, const void *start, int64_t bytes);
};

/* A place where the object hands one node of the model to the application. Its tensors are dense
 * and row-major: the node's inputs, then its outputs, and in a backward call then the gradients of
 * the outputs and those of the inputs. A forward call fills the outputs, and a backward call the
 * inputs' gradients. A tensor is null where the node leaves it out, an output's gradient where it
 * is all zeros, and an input's where none is wanted. */
typedef struct gradc_abi_host_call {
  int64_t size;
  const char *domain;
  const char *op;
  const char *node;
  const char *attributes; /* a JSON object */
  int64_t backward;
  int64_t input_count;
  int64_t output_count;
  const gradc_abi_tensor *const *tensors;
} gradc_abi_host_call;

enum { GRADC_ABI_HOST_FAILED = -1 };

/* Returns 0, GRADC_ABI_HOST_FAILED, or one more than an index into gradc_program.messages. A
 * partition that fails has changed no parameter, gradient or moment. Only the last partition of an
 * entry changes any, and in "partial" also the last forward one. */
typedef int64_t (*gradc_abi_partition)(const gradc_abi_frame *frame);

enum {
  /* It calls the host. It has kernels only if that happens in a branch or loop. */
  GRADC_ABI_CALLS_HOST = 1,
  /* It follows the yield point of "partial". */
  GRADC_ABI_BACKWARD = 2,
  /* It reads the inputs, which must be those that the first partition got. No partition after a
   * named cut or the yield point does. */
  GRADC_ABI_READS_INPUTS = 4,
  /* It reads something that a training step changes: a trainable parameter, a statistic or a
   * setting. What the partitions before the first such one leave stays valid while the rest trains.
   */
  GRADC_ABI_READS_STATE = 8,
  /* It may call read_byte, read_word or the host. Without this, what a partition asks of a device
   * depends only on the dimensions and the addresses in the frame, so it can be recorded and
   * replayed. */
  GRADC_ABI_WAITS = 16
};

typedef struct gradc_abi_partition_facts {
  int64_t size;
  int64_t flags;
  const char *cut;     /* the tensor whose --cut ends it, or an empty text */
  int64_t saved_bytes; /* the start of `saved` that later partitions need when it has ended */
} gradc_abi_partition_facts;

/* An entry point. A program has those that its options call for:
 *
 *   infer          inputs to outputs, in inference mode
 *   evaluate       the same with labels, and the loss
 *   evaluate_loss  only the loss of that, where leaving the outputs out saves much
 *   train          the loss and all gradients, in training mode; writes no outputs
 *   partial        forward to the outputs and any loss, a yield point, then backward from
 *                  output_gradients and loss_scale. Backward reads no input or output, and of
 *                  the settings only loss_scale, accumulate and the scales of loss_parts
 *   gradient_norm  the norm of the stored gradients
 *   optimize       updates the parameters from the stored gradients
 *   step           train and optimize in one, without touching the stored gradients of parameters
 *
 * With SGD, optimize_stateless and step_stateless are for momentum 0 and use no moments.
 *
 * Where a model starts with a frozen part, train_features or evaluate_features runs that part and
 * writes the features. It must then run before train and step, or before evaluation, which read
 * them.
 *
 * An entry has one partition, or "partial" one in each direction, unless host calls split it. Named
 * cuts split the forward part of "partial", of which the last partition writes the outputs. */
typedef struct gradc_abi_entry {
  int64_t size;
  const char *name;
  int64_t saved_bytes;
  int64_t scratch_bytes;
  int64_t partition_count;
  const gradc_abi_partition *partitions;
  const gradc_abi_partition_facts *const *partition_facts;
} gradc_abi_entry;

enum {
  GRADC_ABI_OPTIMIZER_NONE = 0,
  GRADC_ABI_OPTIMIZER_ADAMW = 1,
  GRADC_ABI_OPTIMIZER_ADAMW_ORT = 2,
  GRADC_ABI_OPTIMIZER_SGD = 3
};

#define GRADC_ABI_UPGRADE_SUFFIX "_upgrade"

/* The kernels of a program for CUDA. */
typedef struct gradc_abi_device_code {
  int64_t size;
  const char *ptx;
  int64_t compute_capability; /* the least that can run it, as 80 for sm_80 */
  int64_t kernel_count;
  const char *const *kernels;
  int64_t constant_bytes;
  const void *constants;
  const int64_t *shared_bytes; /* the dynamic shared memory of each kernel */
  int64_t convolves;           /* whether any partition calls `convolve` */
  /* Null, or PTX for a later capability in which some kernels have a faster twin, with
   * GRADC_ABI_UPGRADE_SUFFIX after their name. */
  const char *upgrade_ptx;
  int64_t upgrade_capability;
} gradc_abi_device_code;

/* What a program was fitted to, so that a whole process stays within `bytes`. */
typedef struct gradc_abi_budget {
  int64_t size;
  int64_t bytes;
  int64_t threads;       /* the most that it has room for */
  int64_t fetched_bytes; /* the most of the mapped parameters that is resident in a step */
} gradc_abi_budget;

/* The one descriptor that an object exports, through NAME_program(). */
typedef struct gradc_program {
  int64_t size;
  int64_t abi_version;
  const char *name;
  const char *cpu_features; /* needed to run it: LLVM's names, joined by commas */
  int64_t optimizer;
  int64_t worker_bytes;
  int64_t dimension_count;
  const gradc_abi_dimension *const *dimensions;
  int64_t input_count;
  const gradc_abi_tensor *const *inputs;
  int64_t output_count;
  const gradc_abi_tensor *const *outputs;
  int64_t parameter_count;
  const gradc_abi_tensor *const *parameters;
  int64_t entry_count;
  const gradc_abi_entry *const *entries;
  /* Why a check failed. The last "{}" in a message, if any, stands for the witness. */
  int64_t message_count;
  const char *const *messages;
  /* Given dimensions within their ranges, writes the extents of every input, every output
   * and all features, with the largest for a computed one. It checks what the model requires of
   * them. Returns as a partition does. No entry may run with dimensions that it refuses. */
  int64_t (*resolve_shapes)(const int64_t *dimensions, int64_t *extents);
  int64_t host_call_count;
  const gradc_abi_host_call *const *host_calls;
  const gradc_abi_device_code *device_code; /* null in a program for the CPU */
  /* Null, or the same program for more cpu_features. Only its code and worker_bytes differ. The
   * runtime follows these for as long as the processor allows. */
  const struct gradc_program *upgrade;
  int64_t loss_part_count;           /* 0 unless the loss adds up several means */
  const int64_t *parameters_by_name; /* their indices, in the byte order of names; may be null */
  /* What a training loop needs to know, which the runtime never reads: the JSON of NAME.json,
   * without the parts about the target and the kernels. May be null. */
  const char *description;
  int64_t computed_count;
  const gradc_abi_dimension *const *computed; /* the dimensions that partitions write */
  /* Given a frame's dimensions after the outputs were written, replaces the computed extents among
   * those from resolve_shapes. */
  void (*resolve_outputs)(const int64_t *dimensions, int64_t *extents);
  /* Null, or two matrices with null for each that there is not. A row holds one sample's, and has
   * the same bits in any batch. */
  const gradc_abi_tensor *const *features;
  const gradc_abi_budget *budget; /* may be null */
} gradc_program;

#ifdef __cplusplus
}
#endif

#endif
