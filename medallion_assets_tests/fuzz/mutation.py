"""Spoiling text and trees, a little at a time."""

import copy


def spoil_bytes(dice, content, pieces):
    for _ in range(dice.choice([1, 1, 2, 4])):
        at = dice.randint(0, len(content))
        end = at + dice.choice([0, 0, 1, 1, 3, 20])
        middle = dice.choice(
            [dice.choice(pieces), dice.choice(pieces), b"", dice.randbytes(1), content[at:end] * 2, None]
        )
        content = content[:at] if middle is None else content[:at] + middle + content[end:]
    return content


def spoil_tree(dice, tree, keys, values):
    """A copy with a member dropped, added, renamed, or replaced by a value or by another part of the tree."""
    tree = copy.deepcopy(tree)
    for _ in range(dice.choice([1, 1, 1, 2, 3])):
        if not (places := list(_places(tree))):
            break
        (parent, key), (other, other_key) = dice.choice(places), dice.choice(places)
        value = copy.deepcopy(other[other_key] if dice.random() < 0.25 else dice.choice(values))
        how = dice.choice(["drop", "add", "add", "rename", "replace", "replace"])
        if how == "drop":
            del parent[key]
        elif how == "replace" or isinstance(parent, list):
            parent[key] = value
        else:
            parent[dice.choice(keys)] = value if how == "add" else parent.pop(key)
    return tree


def _places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from _places(tree[key])
