#!/usr/bin/env bash
# Installs or upgrades Firstsight as a service. Safe to repeat: it keeps configuration and memory.
set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin:/sbin

usage() {
  cat <<'END'
Usage: sudo firmware_cfg/install.sh [OPTIONS]

  --pack FOLDER    the model pack, from: firstsight models export -o FOLDER
  --camera NAME    d405, d435, d455 or l515; by default, the one that is plugged in
  --workstation    the render server in place of the robot service
  --operator USER  who may use the service's home; by default, whoever ran sudo
  --cpu            encode and scan on the CPU, even if there is a GPU
  --python PATH    Python 3.10 to 3.12; by default, /usr/bin/python3
  --dry-run        only print what would be done
  --root FOLDER    take FOLDER for /, write the files there, and only print the commands
END
}

fail() {
  echo "error: $1; $2" >&2
  exit 1
}

here=$(dirname "$(realpath "$0")")
source_folder=$(dirname "$here")
venv=/opt/firstsight/venv
state=/var/lib/firstsight
cache=/var/cache/firstsight
unit=firstsight.service
console=firstsight-console.service
pack='' camera='' cpu='' dry='' root='' python=/usr/bin/python3 operator=${SUDO_USER:-}

while [ $# -gt 0 ]; do
  case $1 in
    --pack | --camera | --operator | --python | --root)
      [ -n "${2:-}" ] || fail "$1 needs a value" "see --help"
      printf -v "${1#--}" %s "$2"
      shift
      ;;
    --workstation) unit=firstsight-workstation.service ;;
    --cpu) cpu=yes ;;
    --dry-run) dry=yes ;;
    -h | --help) usage && exit ;;
    *) fail "there is no option $1" "see --help" ;;
  esac
  shift
done

is_real() { [ -z "$dry$root" ]; }
is_robot() { [ $unit = firstsight.service ]; }

run() {
  echo "+ $*"
  if is_real; then "$@"; fi
}

# put MODE PATH, with the content on standard input.
put() {
  echo "+ write $2"
  [ -n "$dry" ] || install -D -m "$1" /dev/stdin "$root$2"
}

pip() { run $venv/bin/python -m pip --quiet --disable-pip-version-check "$@"; }
has() { is_real && $venv/bin/python -m pip --quiet show "$1" 2>/dev/null; }

as_service() {
  run runuser -u firstsight -- env -C / XDG_CACHE_HOME=$cache NUMBA_CACHE_DIR=$cache/numba \
    CUDA_CACHE_PATH=$cache/cuda FIRSTSIGHT_HOME=$state/home FIRSTSIGHT_MODELS=$state/models "$@"
}

check_options() {
  [ -f "$source_folder/pyproject.toml" ] ||
    fail "$source_folder is not Firstsight's source" "run the script in a clone of it"
  [[ $camera =~ ^(d405|d435|d455|l515|)$ ]] ||
    fail "there is no profile for the camera $camera" "choose d405, d435, d455 or l515"
  [ -z "$pack" ] || [ -f "$pack/pack.json" ] ||
    fail "$pack is not a model pack" "make one with: firstsight models export -o FOLDER"
  is_real || return 0
  [ "$(id -u)" = 0 ] || fail "installing needs root" "run it with sudo, or with --dry-run"
  [ -z "$operator" ] || id "$operator" >/dev/null 2>&1 ||
    fail "there is no user $operator" "check --operator"
  "$python" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 12))' 2>/dev/null ||
    fail "$python is not Python 3.10, 3.11 or 3.12" "name one with --python"
}

# Sets jetpack (6, 7 or nothing) and board (a profile).
detect_board() {
  jetpack='' board=desktop
  [ -f "$root/etc/nv_tegra_release" ] || return 0
  [[ $(<"$root/etc/nv_tegra_release") =~ R([0-9]+)[^0-9]+([0-9]+) ]] ||
    fail "/etc/nv_tegra_release names no release" "repair the package nvidia-l4t-core"
  local release=${BASH_REMATCH[1]} revision=${BASH_REMATCH[2]}
  ((release >= 36)) || fail "Jetson Linux $release is before JetPack 6" "flash JetPack 6.2 or 7"
  jetpack=$((release == 36 ? 6 : 7))
  if ((release == 36 && revision < 4)) && [ -z "$cpu" ]; then
    fail "JetPack 6.0 lacks the CUDA 12.6 that ONNX Runtime needs" "upgrade to 6.2, or give --cpu"
  fi
  board=orin-nano
  if grep -qsaE 'AGX|Thor' "$root/proc/device-tree/model"; then board=agx-orin; fi
}

detect_camera() {
  for device in "$root"/sys/bus/usb/devices/*; do
    [ -z "$camera" ] || break
    case $(cat "$device/idVendor" "$device/idProduct" 2>/dev/null | xargs) in
      "8086 0b5b") camera=d405 ;;
      "8086 0b07" | "8086 0b3a") camera=d435 ;;
      "8086 0b5c") camera=d455 ;;
      "8086 0b64") camera=l515 ;;
    esac
  done
}

install_packages() {
  run "$here/install-libraries.sh"
  if ! "$python" -c 'import ensurepip' 2>/dev/null; then
    run apt-get update -qq
    run apt-get install -y -qq python3-venv
  fi
  [ -x "$root$venv/bin/pip" ] || run "$python" -m venv $venv
  pip install --upgrade pip

  local pins=() runtime=(onnxruntime-gpu) other=onnxruntime
  if [ "$jetpack" = 6 ]; then
    pins=(--constraint "$here/jetpack6.txt")
    runtime=(--index-url https://pypi.jetson-ai-lab.io/jp6/cu126 onnxruntime-gpu)
  elif [ -z "$jetpack" ]; then
    runtime=('onnxruntime-gpu[cuda,cudnn]>=1.23')
    [ -e "$root/proc/driver/nvidia/version" ] || cpu=yes
  fi
  if [ -n "$cpu" ]; then runtime=('onnxruntime>=1.23') other=onnxruntime-gpu; fi

  # An SDK that is there already may be one that was built for this camera.
  local extra=''
  if is_robot && ! { is_real && $venv/bin/python -c 'import pyrealsense2' 2>/dev/null; }; then
    if [ "$camera" != l515 ]; then
      extra='[realsense]'
    elif ! pip install 'pyrealsense2==2.54.2.*'; then
      echo "warning: pip has no SDK for the L515 here; build librealsense 2.54.2 for $venv" >&2
    fi
  fi
  pip install "${pins[@]}" "$source_folder$extra"
  # The two builds own the same files, so removing one breaks the other.
  if has $other; then pip uninstall --yes onnxruntime onnxruntime-gpu; fi
  pip install "${pins[@]}" "${runtime[@]}"
  if is_robot; then install_cuda "${pins[@]}"; fi
}

# For scanning, which can do without. A Jetson has its own CUDA compiler; pip's may be too new.
install_cuda() {
  if [ -n "$cpu" ]; then
    if has numba-cuda; then pip uninstall --yes numba-cuda; fi
    return
  fi
  local toolkit="cuda-bindings==$((jetpack == 6 ? 12 : 13)).*"
  if [ -z "$jetpack" ]; then
    [[ $(<"$root/proc/driver/nvidia/version") =~ ([0-9]{3})\.[0-9]+ ]] || true
    toolkit="numba-cuda[cu$((${BASH_REMATCH[1]:-580} < 580 ? 12 : 13))]"
  fi
  pip install "$@" "${source_folder}[cuda]" "$toolkit" ||
    echo "warning: numba-cuda could not be installed, so the CPU will scan" >&2
}

install_user() {
  { is_real && id firstsight >/dev/null 2>&1; } ||
    run useradd --system --user-group --home-dir $state --shell /usr/sbin/nologin firstsight
  for group in video render; do run groupadd --system --force $group; done
  run usermod --append --groups video,render firstsight
  [ "${operator:-root}" = root ] || run usermod --append --groups firstsight,video,render "$operator"
  # Setgid, so that whatever an operator writes belongs to the group.
  run install -d -o firstsight -g firstsight -m 2770 $state
  run install -d -o firstsight -g firstsight -m 0700 $cache
  as_service mkdir -p -m 2770 $state/home $state/models
}

put_unit() {
  put 644 "/etc/systemd/system/$1" <"$here/systemd/$1"
  put 644 "/etc/systemd/system/$1.d/common.conf" <"$here/systemd/common.conf"
}

install_files() {
  put 755 /usr/local/bin/firstsight <"$here/firstsight.sh"
  put_unit $unit
  is_robot || return 0
  put_unit $console
  put 644 /etc/udev/rules.d/99-firstsight-realsense.rules <"$here/99-firstsight-realsense.rules"
  if [ -e "$root$state/home/config.toml" ] || [ -L "$root$state/home/config.toml" ]; then
    echo "Keeping $state/home/config.toml"
  else
    put 660 $state/home/config.toml <<END
# Settings here go over the profiles. After a change: sudo systemctl restart firstsight
profiles = ["$board"${camera:+, \"$camera\"}]
END
  fi
}

# With a pack, the demo compiles the kernels, and an import builds the TensorRT engine.
warm_up() {
  [ -z "$pack" ] || run env FIRSTSIGHT_MODELS=$state/models /usr/local/bin/firstsight models import "$pack"
  [ -n "$pack" ] || compgen -G "$root$state/models/*/pack.json" >/dev/null || return 0
  is_ready=yes
  as_service /usr/local/bin/firstsight demo --output $cache/demo ||
    echo "warning: the demo failed; run: firstsight doctor" >&2
}

start() {
  run systemctl enable $unit
  # Not while an image is being built.
  [ -d "$root/run/systemd/system" ] || return 0
  run udevadm control --reload-rules
  run udevadm trigger --subsystem-match=usb --subsystem-match=video4linux
  run systemctl daemon-reload
  [ -z "$is_ready" ] || run systemctl restart --no-block $unit
  if is_robot; then run systemctl try-restart --no-block $console; fi
}

is_ready=''
check_options
detect_board
detect_camera
echo "Installing $unit for: $board${jetpack:+, JetPack $jetpack}, ${camera:-no camera found}"
install_packages
install_user
install_files
warm_up
start
[ -n "$is_ready" ] || echo "There is no model pack yet: run this script again with --pack FOLDER."
echo "Done. ${operator:+Log in again as $operator, to join the group firstsight. }Check with: firstsight doctor"
