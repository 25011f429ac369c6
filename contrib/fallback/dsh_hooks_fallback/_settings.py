"""Which models stand in, and when."""

from attrs import frozen

from dsh_hooks import RequestConfig, bilingual, setting


@frozen
class FallbackSettings:
    models: tuple[str, ...] = setting(
        (),
        ("Backup models", "备用模型"),
        ("Each as provider/model, the best first.", "格式为 provider/model，按优先顺序排列。"),
    )
    after_failures: int = setting(
        3,
        ("Failures in a row before switching", "切换前的连续失败次数"),
        minimum=1,
        maximum=100,
    )
    after_wait_ms: int = setting(
        20_000,
        ("Longest stated wait to sit out", "可接受的最长指定等待"),
        ("If the provider states a longer one, switch at once.", "服务商要求等待更久时立即切换。"),
        minimum=0,
        maximum=86_400_000,
    )
    probe_after_ms: int = setting(
        30_000,
        ("Wait before probing a failed model", "探测故障模型前的等待"),
        ("It doubles while the model keeps failing.", "模型持续失败时，等待时间加倍。"),
        minimum=1000,
        maximum=3_600_000,
    )

    def __attrs_post_init__(self) -> None:
        if not all(provider and model for provider, model in map(_split, self.models)):
            raise ValueError(
                bilingual("write each model as provider/model", "每个模型须写成 provider/model")
            )

    @property
    def backups(self) -> list[RequestConfig]:
        return [RequestConfig(*_split(route)) for route in self.models]


def _split(route: str) -> tuple[str, str]:
    provider, _, model = route.partition("/")
    return provider.strip(), model.strip()
