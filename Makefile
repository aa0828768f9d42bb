# `make help` lists the targets. book/manual/book.md says more.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
EXTRAS := book,dask,tune,dev
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

# CHAPTER is a notebook's name, with or without its number: 55_dropout or dropout.
SOURCES := $(sort $(wildcard notebooks/[0-9]*.py))
CHOSEN := $(if $(CHAPTER),$(wildcard notebooks/$(CHAPTER).py notebooks/[0-9][0-9]_$(CHAPTER).py),$(SOURCES))
ifeq ($(CHOSEN),)
$(error No chapter '$(CHAPTER)'. Choose from: $(notdir $(basename $(SOURCES))))
endif
NAMES := $(notdir $(basename $(CHOSEN)))

# Two jobs share two cores, so each has one thread. Where a test asks for more, idle ones must sleep.
ONE_THREAD := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE
# Runs a module that starts Jupyter kernels, which then share their imports.
WITH_FORKED_KERNELS := $(BIN)/python book/forked_kernels.py
TRAINING_TESTS := tests/kernels tests/training
COMMA := ,
# Arguments: the notebook's name, and papermill's options.
run_notebook = echo "Running $(1)"; mkdir -p build/parameters; $(ONE_THREAD) \
  $(BIN)/papermill notebooks/$(1).ipynb build/parameters/$(1).ipynb $(2) 2> build/parameters/$(1).log || { cat build/parameters/$(1).log; exit 1; }

.PHONY: help install reproduce test lint unit unit-training unit-rest parameters papermill nbval book notebooks lab speed

help:
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 12

install: $(INSTALLED) ## set up .venv with the pinned versions

$(INSTALLED): pyproject.toml constraints.txt
	$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2> /dev/null || $(PYTHON) -m venv --clear .venv
	$(INSTALL) '.[$(EXTRAS)]'
	mkdir -p build && touch $@

reproduce: $(INSTALLED) ## run the notebooks and build the book; RETRAIN=1 trains the recorded runs again first
ifeq ($(RETRAIN),1)
	$(BIN)/kgelib reproduce --results build/retrained --compare book/results $(if $(CHAPTER),--chapter $(CHAPTER))
endif
	@$(MAKE) --no-print-directory -j1 papermill book FRESH=1
	@$(BIN)/python book/summary.py $(NAMES:%=build/notebooks/%.ipynb)

test: $(INSTALLED) ## lint, types, unit tests, nbval, papermill and the book
	@$(ONE_THREAD) $(MAKE) --no-print-directory -j2 $(if $(filter output-sync,$(.FEATURES)),--output-sync=target) \
	  unit-rest unit-training nbval book parameters lint

lint: $(INSTALLED) ## ruff and mypy
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

unit: $(INSTALLED) ## pytest
	$(BIN)/pytest -q

# `make test` runs the unit tests as two jobs. nbval follows the shorter one, unit-training.
unit-training: $(INSTALLED)
	$(BIN)/pytest -q $(TRAINING_TESTS)

unit-rest: $(INSTALLED)
	$(BIN)/pytest -q $(TRAINING_TESTS:%=--ignore %)

nbval: $(INSTALLED) ## check that the committed notebooks still give their outputs
	$(ONE_THREAD) $(WITH_FORKED_KERNELS) pytest -q --nbval --nbval-current-env $(CHOSEN:.py=.ipynb)

parameters: $(INSTALLED) ## run two notebooks with papermill on parameters other than the book's
	@$(call run_notebook,55_dropout,-p dataset family -p rates 0$(COMMA)0.25 -p epochs 5)
	@$(call run_notebook,90_your_graph,-p seed 1 -p epochs 5)

papermill: $(INSTALLED) ## run the notebooks into build/notebooks, two at a time
	@$(ONE_THREAD) $(WITH_FORKED_KERNELS) execute $(NAMES)

# Sphinx reads one directory, so the pages are gathered first. FRESH takes papermill's notebooks.
book: $(INSTALLED) ## build the book from the committed notebooks, with warnings as errors
	@rm -rf build/pages build/book && mkdir -p build/pages/notebooks
	@cp -R book/index.md book/manual build/pages/
	@cp notebooks/[0-9]*.ipynb build/pages/notebooks/
	@$(if $(FRESH),cp $(NAMES:%=build/notebooks/%.ipynb) build/pages/notebooks/)
	$(BIN)/sphinx-build -q -W --keep-going -c book -d build/pages/.doctrees build/pages build/book

notebooks: $(INSTALLED) ## refresh the committed notebooks from their .py files and the records; CHAPTER=name for one
	$(BIN)/jupytext --quiet --to ipynb --update $(CHOSEN)
	$(WITH_FORKED_KERNELS) nbconvert --execute --inplace --log-level=WARN --coalesce-streams \
	  --ExecutePreprocessor.record_timing=False $(CHOSEN:.py=.ipynb)
	$(BIN)/python book/readme.py

lab: $(INSTALLED) ## open the notebooks in JupyterLab
	$(BIN)/jupyter-lab notebooks

speed: $(INSTALLED) ## time kgelib beside PyKEEN and TorchKGE; ARGS go to tests/speed/run.py
	$(INSTALL) '.[speed]'
	$(BIN)/python tests/speed/run.py $(ARGS)
