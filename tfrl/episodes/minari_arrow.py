"""The episodes of a Minari dataset in arrow or parquet format.

Minari stores an episode in blocks of 32,768 rows, and its own loader takes each block for an episode. So the blocks
are joined here, and then Minari decodes them.
"""

import functools
from collections.abc import Iterator
from typing import Any

import minari
import numpy as np
from minari.dataset._storages.arrow_storage import _decode_space, ds, pa

from tfrl.core import InputError


def iterate_episodes(dataset: Any) -> Iterator[Any]:
    storage = dataset.storage
    for index, about in zip(
        dataset.episode_indices, storage.get_episode_metadata(dataset.episode_indices), strict=True
    ):
        files = ds.dataset(
            f"{storage.data_path}/{index}", format=storage.FORMAT, ignore_prefixes=["_", ".", "metadata.json"]
        )
        blocks = [block for block in files.to_batches() if len(block)]
        if (rows := sum(map(len, blocks))) <= about["total_steps"]:
            raise ValueError(f"episode {index} has {max(rows - 1, 0):,} of its {about['total_steps']:,} steps")
        full = max(map(len, blocks))
        # Minari's writer stores the blocks in any order. Only the last ones can be told from the others.
        ranks = [(len(block) < full, _has_end(block)) for block in blocks]
        if sum(is_short for is_short, _ in ranks) <= 1:
            blocks = [blocks[place] for place in sorted(range(len(blocks)), key=ranks.__getitem__)]
        if len(set(ranks)) < len(ranks):
            raise InputError(
                f"In the Minari dataset {dataset.id}, episode {index} is stored in {len(blocks)} blocks, and Minari "
                "does not record their order. Collect episodes of 65,536 steps or more with data_format='hdf5', or "
                "leave this one out with the dataset's filter_episodes."
            )
        table = pa.Table.from_batches(blocks)
        decode = functools.partial(_decode_space, jpeg_encoding=storage.jpeg_encoding)
        observations = decode(dataset.observation_space, table["observations"].combine_chunks())
        actions = decode(dataset.action_space, table["actions"].combine_chunks()[:-1])  # The last row is padding.
        others = {name: table[name].to_numpy()[:-1] for name in ("rewards", "terminations", "truncations")}
        yield minari.EpisodeData(id=index, observations=observations, actions=actions, infos={}, **others)


def _has_end(block: Any) -> bool:
    return any(np.asarray(block[name]).any() for name in ("terminations", "truncations"))
