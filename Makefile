# Every target sets up .venv itself. For a GPU: make demo EXTRAS=cuda
# PYTHON selects the interpreter. By default scripts/find-python does.
PYTHON ?=
EXTRAS ?= train,data,clip,gift,dev
VENV := .venv
VIDEO ?= demo/clip.mp4
TESTS := not slow
BIN := $(VENV)/bin

# The video's name is passed in the environment, so that neither make nor the shell expands its characters.
export JAXTRACK_VIDEO := $(value VIDEO)
unexport VIDEO
MAKEOVERRIDES :=

SCRIPTS := $(dir $(lastword $(MAKEFILE_LIST)))scripts

# $(call install_extras,EXTRAS) runs pip unless these extras were installed after pyproject.toml last changed.
define install_extras
@if [ ! -e "$(VENV)/installed-$1" ] || [ pyproject.toml -nt "$(VENV)/installed-$1" ]; then \
	$(BIN)/python -m pip install $(PIP_OPTIONS) --editable ".$(if $1,[$1])" && \
	touch "$(VENV)/installed-" "$(VENV)/installed-$1"; \
fi
endef

.PHONY: install install-tracker graphics clip demo docs test test-all

install:
	@$(SCRIPTS)/create-venv $(VENV) $(PYTHON)
	$(call install_extras,$(EXTRAS))

# Tracking runs on every supported Python, so an existing environment's own interpreter is tried first.
install-tracker:
	@$(SCRIPTS)/create-venv $(VENV) $(or $(PYTHON),$$($(SCRIPTS)/find-python $(BIN)/python >/dev/null 2>&1 && echo $(BIN)/python))
	$(call install_extras,$(if $(filter file,$(origin EXTRAS)),,$(EXTRAS)))

# On Debian and Ubuntu, install the software renderer that 3D scenes need if it is missing.
graphics: SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
graphics:
	@if command -v apt-get >/dev/null && ! /sbin/ldconfig -p | grep -q libOSMesa; then \
		echo "installing libosmesa6"; $(SUDO) apt-get update; $(SUDO) apt-get install --yes libosmesa6; \
	fi

# Download CLIP (400 MB) from huggingface.co. Without it, the tests of its encoders are skipped.
clip: install
	$(BIN)/python -c "from jaxtrack.weights.clip_tokens import embed_prompts; embed_prompts(['a cat'])"

demo/clip.mp4: | install-tracker
	$(BIN)/python -m data_pipeline.procedural $@

demo: install-tracker $(if $(filter file,$(origin VIDEO)),demo/clip.mp4)
	$(BIN)/jaxtrack track -o demo/tracks.npz --render demo/overlay.mp4 -- "$$JAXTRACK_VIDEO"
	@echo "wrote demo/tracks.npz and demo/overlay.mp4"

# Writes build/site. A broken link or anchor, or a missing object in the API reference, fails the build.
docs: install
	$(BIN)/mkdocs build --strict

test: install graphics docs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "$(TESTS)"

test-all: TESTS :=
test-all: test
