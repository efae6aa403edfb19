from medallion_assets.contract.fields import Section


class KafkaSettings(Section):
    pass
