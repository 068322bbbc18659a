"""The names of conditions and drugs. The lists are model-written."""

from memorybase.privacy.detect.patterns import word_set

CONDITIONS = word_set("""
    adhd alcoholism als alzheimer's alzheimers anaemia anemia aneurysm angina anorexia anxiety apnea
    apnoea appendicitis arrhythmia arthritis asperger's asthma autism back_pain bipolar bronchitis bulimia
    cancer cataracts celiac cerebral_palsy chemo chemotherapy chest_pain chlamydia chronic_fatigue
    chronic_pain cirrhosis coeliac colitis concussion copd covid covid-19 crohn's crohns cystic_fibrosis
    dementia depression dermatitis diabetes dialysis down_syndrome dyslexia eating_disorder eczema
    emphysema endometriosis epilepsy fibrillation fibromyalgia gastritis gerd glaucoma gonorrhea gout
    haemophilia hashimoto's hearing_loss heart_attack heart_condition heart_disease heart_failure
    hemophilia hepatitis hernia herpes high_blood_pressure high_cholesterol hiv hypertension
    hyperthyroidism hypothyroidism ibs infertility insomnia ivf kidney_disease kidney_failure
    kidney_stones leukaemia leukemia liver_disease low_blood_pressure lupus lyme_disease lymphoma malaria
    melanoma meningitis migraine migraines miscarriage multiple_sclerosis narcolepsy obesity ocd
    osteoarthritis osteoporosis panic_attacks parkinson's parkinsons pcos pneumonia prediabetes psoriasis
    psychosis ptsd reflux schizophrenia sciatica scoliosis seizures sickle_cell stomach_pain syphilis
    tinnitus tuberculosis tumor tumour ulcer ulcers vertigo hay_fever personality_disorder panic_disorder
    depressive_disorder dysphoria transplant mastectomy hysterectomy
""")
STATES = word_set("""
    anaemic anemic anorexic asthmatic autistic bipolar bulimic celiac coeliac diabetic dyslexic epileptic
    gluten_intolerant gluten-intolerant hiv_positive hiv-positive hypertensive immunocompromised
    lactose_intolerant lactose-intolerant paraplegic prediabetic pregnant schizophrenic colorblind
    clinically_depressed
""")
QUALIFIERS = word_set("""
    acid acute advanced atrial bipolar bladder blood bone borderline bowel brain breast cervical chronic
    clinical colon early-onset generalised generalized gestational heart kidney liver long lung major mild
    ovarian pancreatic postnatal postpartum prostate rheumatoid seasonal severe skin sleep social stomach
    terminal testicular throat thyroid ulcerative
""")
DRUGS = word_set("""
    adderall albuterol allopurinol alprazolam ambien amitriptyline amlodipine amoxicillin antibiotics
    antidepressants antipsychotics apixaban aripiprazole aspirin atenolol atorvastatin beta_blockers
    birth_control blood_thinners buprenorphine bupropion citalopram clonazepam clopidogrel codeine
    diazepam duloxetine eliquis epipen escitalopram estradiol fluoxetine furosemide gabapentin humira
    ibuprofen inhaler insulin lamotrigine levothyroxine lexapro lipitor lisinopril lithium lorazepam
    losartan metformin methadone methotrexate methylphenidate metoprolol mirtazapine montelukast morphine
    naproxen olanzapine omeprazole oxycodone ozempic pantoprazole paracetamol paroxetine penicillin
    prednisone pregabalin propranolol prozac quetiapine risperidone ritalin rosuvastatin salbutamol
    semaglutide sertraline simvastatin statins sumatriptan tamoxifen testosterone tramadol trazodone
    valium venlafaxine vyvanse warfarin wegovy wellbutrin xanax zoloft zolpidem
""")
# These have an everyday sense too, or are talked about by everyone. They count only as someone's.
EVERYDAY = word_set("""
    als angina anxiety bipolar cancer concussion covid covid-19 depression fibrillation gerd gout insomnia
    malaria obesity ocd reflux seizures transplant vertigo antibiotics aspirin birth_control ibuprofen inhaler
    lithium paracetamol penicillin testosterone
""")
CHINESE_CONDITIONS = word_set("""
    糖尿病 高血压 低血压 高血脂 低血糖 心脏病 冠心病 心梗 脑梗 中风 哮喘 癫痫 抑郁症 焦虑症 强迫症 自闭症
    多动症 失眠症 双相情感障碍 精神分裂症 癌症 肺癌 胃癌 肝癌 肠癌 乳腺癌 甲状腺癌 白血病 肿瘤 艾滋病 乙肝
    丙肝 肝炎 肺炎 胃炎 鼻炎 肾炎 关节炎 肺结核 痛风 贫血 甲亢 甲减 偏头痛 胃溃疡 胃病 肾病 肾结石 湿疹
    帕金森 阿尔茨海默 新冠 脂肪肝 颈椎病 腰椎间盘突出 乳糖不耐受 骨质疏松
""")
CHINESE_DRUGS = word_set("""
    胰岛素 二甲双胍 舍曲林 氟西汀 阿司匹林 布洛芬 华法林 他汀 阿托伐他汀 氨氯地平 硝苯地平 奥美拉唑 优甲乐
    阿莫西林 降压药 降糖药 安眠药 抗抑郁药 避孕药 化疗 放疗 透析
""")
