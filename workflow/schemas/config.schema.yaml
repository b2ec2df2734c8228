$schema: https://json-schema.org/draft/2020-12/schema
description: A dklab study. Names of problems, models and modes are checked against the registries.
type: object
additionalProperties: false
required: [name, problems, models, modes, seeds, folds, data_dir, model_settings, feature_net, active, device]
properties:
  name: &name
    description: A name is up to 60 letters, digits, hyphens and underscores, as it becomes a path.
    type: string
    pattern: '^[A-Za-z0-9][A-Za-z0-9_-]{0,59}\Z'
  title:
    description: Give the report's title as text of up to 200 characters.
    type: [string, "null"]
    maxLength: 200
  models:
    description: Give a list of models, or auto for those that suit each problem.
    type: [array, string]
    pattern: ^auto$
    minItems: 1
    maxItems: 100
    items:
      description: Give a model's name, or a mapping with `name`, `class` and optionally `params`.
      type: [string, object]
      additionalProperties: false
      required: [name, class]
      properties:
        name: *name
        class:
          description: Name a regressor class, as in sklearn.svm:SVR or my_model.py:MyRegressor.
          type: string
          pattern: '^(.+\.py|\w+(\.\w+)*):\w+\Z'
        params:
          description: Give a mapping of the constructor's arguments.
          type: object
  modes:
    description: Give a list of run modes, such as [smoke].
    type: array
    items: { type: string }
    minItems: 1
    uniqueItems: true
  seeds: &seeds
    description: Give a number of seeds, counted from 0, or a list of them.
    type: [integer, array]
    minimum: 1
    maximum: 100000
    items: { type: integer, minimum: 0, maximum: 4294967295 }
    minItems: 1
    uniqueItems: true
  folds: &folds
    description: Give a number of cross-validation folds from 2 to 50, or auto.
    type: [integer, string]
    pattern: ^auto$
    minimum: 2
    maximum: 50
  data_dir:
    description: The directory that the paths of tables start from.
    type: string
  device:
    description: Where the GP models are fitted; auto follows `--resources gpu=N`.
    enum: [auto, cpu, cuda]
  feature_net:
    description: Settings of the notebook's feature net.
    type: object
    additionalProperties: false
    properties:
      compile: { type: boolean, description: Wrap the training step in torch.compile. }
  active:
    description: Give a mapping to let the deep kernel choose the runs of simulators and formulas.
    type: [object, "null"]
    additionalProperties: false
    properties:
      start: { type: integer, minimum: 5 }
      batch: { type: integer, minimum: 1, maximum: 500 }
      runs: { type: integer, minimum: 5, maximum: 2000 }
      test: { type: integer, minimum: 5, maximum: 10000 }
      goal: { enum: [error, minimize, maximize, calibrate] }
  model_settings:
    description: Arguments of the estimators, by model.
    type: object
    additionalProperties: false
    properties:
      gp:
        type: object
        additionalProperties: false
        properties:
          kernel: &kernel { enum: [auto, rbf, matern32, matern52] }
          noise_std: &noise { type: number, minimum: 0 }
      projection_gp:
        type: object
        additionalProperties: false
        properties:
          kernel: *kernel
          noise_std: *noise
      deep_kernel:
        type: object
        additionalProperties: false
        properties:
          kernel: *kernel
          noise_std: *noise
          hidden_layers: { type: array, items: { type: integer, minimum: 1 }, minItems: 1 }
          latent_dim: { type: integer, minimum: 1 }
          learning_rate: { type: number, exclusiveMinimum: 0 }
          sampling: { type: boolean }
  problems:
    description: Give a list of built-in names, and of mappings for tables and simulators.
    type: array
    minItems: 1
    items:
      type: [string, object]
      if: { anyOf: [{ required: [simulator] }, { required: [command] }, { required: [inputs] }] }
      then:
        additionalProperties: false
        required: [inputs, sizes]
        properties:
          name: *name
          simulator:
            description: Name the file and the function in it, as in model.py:solve.
            type: string
            pattern: '^.+\.py:\w+$'
          command:
            description: 'Give a list of arguments, as in [./solver, --beta, "{beta}"].'
            type: array
            items: { type: string, description: 'Quote a placeholder, as in "{beta}".' }
            minItems: 1
          inputs:
            description: "Give each argument's range, as in {rate: [0, 0.1]}."
            type: object
            minProperties: 1
            additionalProperties:
              description: Give [low, high], or a mapping with `range` or `values`.
              type: [array, object]
              items: { type: number }
              minItems: 2
              maxItems: 2
              additionalProperties: false
              properties:
                range: { type: array, items: { type: number }, minItems: 2, maxItems: 2 }
                scale: { enum: [linear, log] }
                type: { enum: [float, integer] }
                values: { type: array, items: { type: [string, number, boolean] }, minItems: 1 }
          constraints:
            description: 'Give a list of inequalities, as in ["a + b < 1"].'
            type: array
            items: { type: string }
            maxItems: 100
          initial_runs: { type: string, description: A table of runs that you already have. }
          observed: &observed
            description: Give the path of a table with the columns target, value and std.
            type: string
          max_failure_fraction: { type: number, minimum: 0, maximum: 1 }
          threads: { type: integer, minimum: 1, maximum: 4096 }
          mem_mb: { type: integer, minimum: 1 }
          sizes:
            description: Give a list of numbers of runs, such as [32, 64, 128].
            type: array
            items: { type: integer, minimum: 2, maximum: 100000 }
            minItems: 1
            uniqueItems: true
          target: &target
            description: Give a name, or a list of names.
            type: [string, array]
            items: { type: string }
            minItems: 1
            uniqueItems: true
          design: { enum: [sobol, halton, random] }
          depends: &names { type: array, items: { type: string } }
          seconds: { type: number, exclusiveMinimum: 0 }
          timeout: { type: number, exclusiveMinimum: 0 }
          seeds: *seeds
          folds: *folds
      else:
        additionalProperties: false
        required: [table, target]
        properties:
          name: *name
          table: { type: string }
          target: *target
          observed: *observed
          ignore: *names
          keep: *names
          categorical: *names
          fold: { type: string }
          group: { type: string }
          time: { type: string }
          sizes:
            description: Give a list of training sizes for the learning curve, or auto.
            type: [array, string]
            pattern: ^auto$
            items: { type: integer, minimum: 2 }
            uniqueItems: true
          seeds: *seeds
          folds: *folds
          refit: { type: boolean }
          encoding: { type: string }
          sheet: { type: string }
          decimal: { enum: [".", ","] }
          date_order: { enum: [dmy, mdy, ymd] }
