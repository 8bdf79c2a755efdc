"""Templates of `__getitem__` bodies. `{i}` is an index, `{0}` and `{1}` are earlier values."""

from shmloader._transport.plain import DTYPE_NAMES


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def _cases(text):
    return [case.strip() for line in _lines(text) for case in line.split(" | ")]


INDICES = ["i"] * 12 + _cases("""
    i - 1 | -i | i + 1 | i // 2 | (i * 5 + 1) % len(self) | (i - 7) // 3 | (i - 7) % -5 | 11 - i
    divmod(i, 4)[1] | self.order[i] | int(self.order[i]) | self.order[i] - 1 | self.pairs[i][1]
    self.order[self.order[i]] | i * 2**61 // 2**61 | 12 // i | min(i, 11) | self.shifted(i)
""")
SOURCES = _cases("""
    self.x[{i}] | self.x[{i}] | self.y[{i}] | self.x[{i}, :] | self.x[{i}, ..., 0] | self.x[{i}][1:]
    self.x[{i}, None] | self.x[{i}, [1, 0]] | self.x[{i}, ..., [1, 0]] | self.x[:, 0][{i}]
    self.x.T[..., {i}] | self.x[{i}, i % 2] | self.x[self.groups[{i}]] | self.x[{i} : {i} + 1]
    self.long[{i} : {i} + self.width] | self.long[{i} * 4 : {i} * 4 + 6 : 2, 1] | self.long[:{i}]
    self.long[{i} : {i} + 2, ::-1] | self.long.T[:, {i} : {i} + 4] | self.mean | self.scale | {i}
    self.labels[{i}] | self.scalars[{i}] | self.lists[{i}] | self.lists[{i}][1:3] | self.arrays[{i}]
    self.tokens[{i} : {i} + 4] | self.names[{i}] | self.codes[self.names[{i}]] | self.records[{i}]
    self.records[{i}]["b"] | self.named[{i}] | self.named[{i}].second | self.columns["x"][{i}]
    {{k: v[{i}] for k, v in self.columns.items()}} | tuple(v[{i}] for v in (self.x, self.y))
    self.series[self.pairs[i][0]][self.pairs[{i}][1] : self.pairs[{i}][1] + 3] | self.first[{i}]
    self.series[self.pairs[{i}][0]][-1] | self.series[self.pairs[i][0]][{i}] | super().row({i})
    self.frame.iloc[{i}].values | self.frame.iloc[{i}]["b"] | self.frame.iloc[{i}, 1]
    self.frame.iloc[{i}][self.features].values | self.frame.iloc[{i}, :4].to_numpy()
    self.frame.loc[{i}, "d"] | self.frame.at[{i}, "a"] | self.frame.iat[{i}, 2] | self.frame.b[{i}]
    self.frame.loc[{i}, self.features].values | self.frame["d"].iloc[{i}] | self.frame.values[{i}]
    self.frame["a"].values[{i}] | self.frame[self.features].values[{i}] | self.frame.iloc[{i}].d
    self.frame[self.features].iloc[{i}].tolist() | self.frame.iloc[{i} : {i} + 2, :5].values
    self.frame[{i} : {i} + 2]["b"].to_numpy() | self.frame.iloc[{i}].drop("b").values[:4]
    self.frame.iloc[{i}, 1:4].astype("{dtype}").values | self.frame.iloc[{i}]["name"]
    np.array(self.frame.iloc[{i}][self.features], dtype="{dtype}") | self.frame.iloc[{i}].iloc[-2]
    self.frame.iloc[{i}][self.features].values.astype("{dtype}") | self.frame.loc[{i}].values[1]
    self.frame.drop(columns=["a"]).iloc[{i}, :3].values | self.frame.iloc[{i}][:-1].values
    self.group["plain"][{i}] | self.group["flat"][{i}] | self.group["packed"][{i}]
    self.group["swapped"][{i}] | self.group["plain"][{i}, 1] | self.group["plain"][{i} : {i} + 2]
    self.group["packed"][{i} : {i} + 2, 1:] | self.group["plain"][:, i % 2] | self.group["flat"][-1]
""")
STEPS = _cases("""
    {0}.astype("{dtype}") | {0}.astype(np.float32) | np.array({0}) | np.asarray({0}, "{dtype}")
    np.float32({0}) | np.int64({0}) | int({0}) | float({0}) | bool({0}) | {0}.item() | {0}.tolist()
    {0}.copy() | np.ascontiguousarray({0}) | np.array([{0}, {1}]) | np.array([{0}, 1.5], "{dtype}")
    {0} + {1} | {0} - {1} | {0} * {1} | {0} / {1} | {0} // {1} | {0} % {1} | -{0} | {0} == {1}
    {0} + {number} | {number} - {0} | {0} * {number} | {0} / {number} | {number} / {0}
    {0} > {number} | {0} != {number} | ({0} - self.mean) / self.scale | {0} // {number}
    {0}.reshape(-1) | {0}.reshape(1, -1, 2) | {0}.T | {0}.squeeze() | {0}.flatten() | {0}[None]
    {0}[0] | {0}[-1] | {0}[1:] | {0}[..., ::2] | {0}[..., ::-1] | {0}[[0, 0, 1]] | {0}[i % 2]
    {0}.swapaxes(0, -1) | np.transpose({0}) | np.expand_dims({0}, -1) | np.flip({0}, 0).copy()
    np.tile({0}, 2) | np.roll({0}, 1) | {0}.ravel("K") | np.stack([{0}, {1}], -1) | {0}.shape
    np.stack(({0}, {0})) | np.concatenate([{0}, {1}]) | np.hstack([{0}, {1}]) | np.append({0}, {1})
    np.vstack([{0}, {0}]) | np.ones_like({0}) | np.zeros(2) | len({0}) | list({0}) | HALVE({0})
    self.transform({0}) if self.transform else {0} | {0} if isinstance({0}, np.ndarray) else i
""")
TORCH_INDICES = _cases("i.tolist() if torch.is_tensor(i) else i | torch.tensor(i)")
TORCH_SOURCES = 3 * _cases("""
    self.t[{i}] | self.u[{i}] | self.t[{i}, 1:] | self.t[{i} : {i} + 2] | self.t[{i}, ..., [1, 0]]
    self.t[self.groups[{i}]] | self.tensors[{i}] | self.t.transpose(0, 1)[:, {i}]
    self.u[{i}, None]
""")
TORCH_STEPS = 2 * _cases("""
    torch.tensor({0}) | torch.tensor({0}, dtype=torch.{dtype}) | torch.as_tensor({0})
    torch.tensor({0}, dtype=torch.float32) | torch.tensor({0}, dtype=torch.long) | {0}.float()
    torch.from_numpy({0}) | torch.FloatTensor({0}[None]) | torch.LongTensor([{0}]) | {0}.long()
    torch.Tensor([{0}, {1}]) | torch.tensor([{0}, {1}]) | {0}.to(torch.{dtype}) | {0}.double()
    {0}.type(torch.FloatTensor) | {0}.clone().detach() | {0}.contiguous() | {0}.numpy() | {0}.half()
    {0}.unsqueeze(0) | {0}.view(-1) | {0}.transpose(0, -1) | {0}.permute(2, 0, 1) | {0}.flip(0)
    {0}.repeat(2, 1, 1) | {0}.view(torch.uint8) | torch.stack([{0}, {1}]) | torch.cat([{0}, {1}])
    torch.cat(({0}, {0}), dim=-1) | torch.ones_like({0}) | torch.arange(3) | {0}.size(0)
    {number} / torch.as_tensor({0}) | torch.as_tensor({0}) * {number} | {0}.to(torch.bfloat16)
    torch.as_tensor({0}) / {number} | torch.as_tensor({0}) - torch.as_tensor({1})
""")
# Statements that may set `value`, and that a careless batching would get wrong.
AWKWARD = _lines(r"""
    value = {0} + np.random.rand()
    value = {0} if random.random() < 0.5 else {1}
    value = {0} if i % 2 else {1}
    value = {0} if self.y[i] > 50 else {0} * 2
    if i >= 11:\n    raise IndexError("the last")
    assert 0 <= i < len(self)
    self.count += 1\nvalue = self.count
    self.log.append(i)
    value = self.records[i].pop("a", 0)
    value = {0}\nvalue *= 2
    value = {0}\nvalue[0] = 1
    self.y[i] = 7
    global CALLS\nCALLS += 1\nvalue = CALLS
    value = np.sum({0})
    value = {0}.mean()
    value = np.exp({0})
    value = {0} ** 2
    value = {0} is {1}
    value = (i > 5) is True
    value = type(i) is int
    value = type({0}) == float
    value = f"row {{i}}"
    value = str({0})
    value = [1, 2, 3][i % 3]
    value = i in [1, 2]
    value = sum([{0}, {1}])
    value = max({0}, {1})
    value = [{0} for _ in range(i % 2 + 1)]
    try:\n    value = self.y[i + 3]\nexcept IndexError:\n    value = self.y[0]
    i += 1\nvalue = i
    import math\nvalue = {0} * math.pi
    value = None
    value = hasattr({0}, "shape")
""")
RESULTS = _cases("""
    {0} | {0}, {1} | [{0}, {1}, i] | {{"a": {0}, "b": ({1}, "text")}} | Pair({0}, second={1})
    {0}, {0} | {{"a": [{0}], 3: 1.5}}
""")
NUMBERS = _cases("2 | 255 | 255.0 | 0.1 | -3 | 0 | 1e30 | 300 | 2**40 + 1 | True | 7 | 3.7")
DTYPES = [*DTYPE_NAMES, *["float32", "float64", "int64"] * 4]
# What may happen to the dataset between two batches.
CHANGES = [""] * 8 + _cases("""
    self.width = 2 | self.transform = HALVE | self.x = self.x[::-1] | self.x = self.x.real + 1.5
    self.y[:] = 1 | self.labels[:] = range(12) | self.long = self.long[:9]
    self.t.data = self.t[:6]
    self.frame["b"] = 0.25 | self.features.reverse() | self.columns["y"] = self.columns["x"]
    self.frame.sort_index(inplace=True) | type(self).shifted = lambda self, i: 0 | self.scale = 4
    self.codes["n1"] = 0.5 | self.t.transpose_(0, 1) | self.frame.columns = self.frame.columns[::-1]
""")
MODULE = """
CALLS = 0
HALVE = lambda value, by=2: value / by

class Base:
    def row(self, i):
        return self.y[i]

class Generated(Base):
    def __len__(self):
        return 12

    @property
    def first(self):
        return self.x[:, :1]

    def shifted(self, i, *, by=3):
        return (i + by) % len(self)

    def __getitem__(self, i):
{body}
"""
