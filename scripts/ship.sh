#!/usr/bin/env bash
# Makes the shipped conv4 and dinov2 models. Run it again to resume.
#
#   scripts/ship.sh DATA RUNS [conv4-start|conv4-HEAD|dinov2-HEAD|install ...]
#
# DATA holds a folder of class folders for each data set named in docs/models.md. Checkpoints go
# to RUNS. Without steps it does them all, in order.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
data=$1 runs=$2
shift 2
heads=(protonet r2d2 metaoptnet)
(($#)) || set -- conv4-start "${heads[@]/#/conv4-}" "${heads[@]/#/dinov2-}" install

# The dinov2 models are trained and tested on all nine. The conv4 models only fit their forecast so.
domains=("$data/cifar-100" --split cifar-fs "$data/mini-imagenet-subset" --split mini-imagenet)
forecast_domains=("${domains[@]:0:3}" --forecast-data "${domains[@]:3}")
for name in birds objects characters textures flowers tile-defects fashion-mnist; do
  domains+=("$data/$name" --split "$here/splits/$name.json")
  forecast_domains+=(--forecast-data "${domains[@]: -3}")
done

conv4_notes="Meta-trained on CIFAR-FS at 32 pixels with a short recipe on one CPU core, on about a \
tenth as many images as the paper's. It needs no download; for real photos use a dinov2 model."
dinov2_notes="A small adapter and a head, meta-trained over the frozen facebook/dinov2-small \
(Oquab et al., 2023; Apache 2.0). The encoder has seen outside data that may include these \
benchmarks' classes, so its figures cannot be set against published few-shot ones."

finetune() {  # HEAD BASE [changes to the recipe, chosen on validation classes]
  hardshot train "${forecast_domains[@]}" --out "$runs/conv4-$1" --learner "$1" --base "$runs/conv4-$2" \
    --recipe finetune --notes "$conv4_notes" "${@:3}"
}

for step; do
  case $step in
    conv4-start)
      hardshot train "$data/cifar-100" --out "$runs/$step" --backbone conv4 --recipe wide ;;
    conv4-protonet)
      finetune protonet start ;;
    conv4-r2d2)
      finetune r2d2 start --ways 20 --episodes-per-step 1 --learning-rate 0.004 --steps-per-epoch 300 ;;
    conv4-metaoptnet)
      finetune metaoptnet r2d2 --ways 5 --episodes-per-step 4 --learning-rate 0.002 \
        --epochs 3 --steps-per-epoch 300 ;;
    dinov2-*)
      hardshot train "${domains[@]}" --out "$runs/$step" --backbone pretrained \
        --learner "${step#dinov2-}" --recipe adapter --images-per-class 40 --notes "$dinov2_notes" ;;
    install)
      shipped=$here/../models/hardshot_models/shipped
      for name in "${heads[@]/#/conv4-}" "${heads[@]/#/dinov2-}"; do
        cp "$runs/$name"/{card.json,{weights,assessor}.safetensors} "$shipped/$name"
        cp "$runs/$name"/banks/* "$shipped/banks"  # The dinov2 models' banks are the same files.
      done ;;
    *) echo "There is no step '$step'." >&2; exit 2 ;;
  esac
done
